# shellcheck shell=bash disable=SC2154
# Runs a rule with `shadow:` in a folder of its own. The caller sets shadow_inputs, shadow_outputs and
# shadow_logs to the rule's relative paths.

# shadowed DEPTH COMMAND...
shadowed() {
    local shadow_depth=$1 shadow_folder
    shift
    mkdir -p .snakemake/shadow && shadow_folder=$(mktemp -d "$PWD/.snakemake/shadow/XXXXXXXX") || return
    fill_shadow || return
    (
        cd "$shadow_folder" || exit
        "$@"
    )
    local status=$?
    take_from_shadow "${shadow_logs[@]}" || status=1
    ((status)) || take_from_shadow "${shadow_outputs[@]}" || status=1
    rm -rf "$shadow_folder"
    return "$status"
}

fill_shadow() (
    shopt -s dotglob nullglob
    case $shadow_depth in
        shallow)
            for path in *; do ln -s "$PWD/$path" "$shadow_folder/" || exit; done
            ;;
        full)
            for path in *; do [[ $path == .snakemake ]] || cp -Rs "$PWD/$path" "$shadow_folder/" || exit; done
            ;;
        *)
            for path in "${shadow_inputs[@]}" "${shadow_outputs[@]}" "${shadow_logs[@]}"; do
                [[ $path != */* ]] || mkdir -p "$shadow_folder/${path%/*}" || exit
            done
            copy=(ln -s)
            [[ $shadow_depth == minimal ]] || copy=(cp -RL)
            for path in "${shadow_inputs[@]}"; do "${copy[@]}" "$PWD/$path" "$shadow_folder/$path" || exit; done
            ;;
    esac
)

take_from_shadow() {
    local path
    for path; do
        # Under a linked folder, the file is in its place already.
        if [[ -e $shadow_folder/$path && ! $shadow_folder/$path -ef $path ]]; then
            rm -rf -- "$path" && mv -- "$shadow_folder/$path" "$path" || return
        fi
    done
}
