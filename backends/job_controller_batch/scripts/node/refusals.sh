# shellcheck shell=bash
# On the compute node: finds in a step's log that its view has refused what a shared disk allows, and names the cure.
# shellcheck disable=SC2034,SC2154 # wrapper.sh shares these variables

explain_refusals() {
  if [[ -f $try/lent ]]; then
    explain_lent_files
  elif [[ $isolation == overlay && -s $try/log ]]; then
    explain_overlay
  fi
}

explain_overlay() {
  local said
  said=$(log_has 'cross-device link|hardlink different from source|stale (nfs )?file handle' | tr -d '\0')
  if [[ ${said,,} == *'file handle'* ]]; then
    notes+=("On NFS, an overlay loses a file that is replaced while the step runs. To avoid that, set isolation: auto.")
  fi
  if [[ ${said,,} =~ cross-device|hardlink ]]; then
    notes+=("With isolation: overlay, a step cannot rename() a folder of an earlier step, link or rename() across its \
workdir's edge, or \`git clone\` a local repository without --no-hardlinks. If it has to, set isolation: copy.")
  fi
}

# A script may go on after such an error and end with 0. Its files would differ from a shared disk's, so it fails.
explain_lent_files() {
  local paths shown advice
  mapfile -t paths < <(cut -d / -f 2- -- "$try/lent")
  printf -v shown '%s, ' "${paths[@]:0:5}"
  ((${#paths[@]} <= 5)) || shown+="and $((${#paths[@]} - 5)) more, "
  advice="These large inputs were lent to the step read-only: ${shown%, }."
  advice+=" If it has to change, rename, link or delete one, set isolation: copy."
  printf '%s\n' "${paths[@]##*/}" >"$scratch/lent-names"
  log_has 'read-only file ?system|cross-device link|other links?|than one hard link' >"$scratch/refused"
  # A rename onto a mount point may be reported under its source's name.
  if grep -aqFf "$scratch/lent-names" "$scratch/refused" || log_has 'resource busy' >/dev/null; then
    problem="The step was refused a change. $advice"
  elif ((exit_code)) || [[ -s $scratch/refused ]]; then
    notes+=("$advice")
  fi
}

# log_has PATTERN: prints the first lines that match.
log_has() {
  [[ -s $try/log ]] && grep -aiE -m 1000 -- "$1" "$try/log"
}
