# shellcheck shell=bash
# Mends a mirror of version 1, whose large inputs were hard links to the cache and had their first upload's mtime.

# list_mirrored_files MIRROR: "LINKS MTIME PATH" for each.
list_mirrored_files() {
  find -P "$1" -type f -printf '%n %T@ %P\0'
}

# copy_mirrored_files MIRROR INCOMING: reads records as cache_place_files does, and prints the same digits.
copy_mirrored_files() {
  # shellcheck disable=SC2034 # cache_read_input sets them all
  local entry mode mtime path
  while cache_read_input; do
    if cache_clear_way "$2" "$path" && cache_copy "$1/$path" "$2/$path" "$mode" "$mtime"; then
      printf 1
    else
      rm -f -- "$2/$path"
      printf 0
    fi
  done
}
