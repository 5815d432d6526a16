# A report on a git repository or any other folder. It needs no model, server or download:
#
#   lattice fire repo-report "report on ."
#
#   folder ─┬─ files ─┬─ languages
#           │         └─ largest
#           ├─ notes
#           └─ history   (a coordinator, planned by methods/history.yaml)

defaults:
  # These commands only read, so after a crash they may run again unasked.
  idempotent: true
  timeout: 5m

agents:
  - id: folder
    description: Finds the folder that the goal names.
    command: |
      path=$(printf '%s' "$LATTICE_GOAL" | sed 's/^ *[Rr]eport on  *//')
      case $path in "~" | "~/"*) path=$HOME${path#"~"} ;; esac
      cd -- "$path" 2>/dev/null && pwd && exit
      echo "there is no folder '$path'; write the goal as 'report on FOLDER'" >&2
      exit 1

  - id: files
    description: Lists each file as its size, a tab and its path. Leaves out what git ignores.
    depends_on: [folder]
    command: |
      cd -- "$(cat)" || exit
      if git rev-parse --is-inside-work-tree >/dev/null 2>&1; then
        git ls-files -z --cached --others --exclude-standard
      else
        find . -type f -print0
      fi | xargs -0 sh -c '[ $# -eq 0 ] || wc -c -- "$@" /dev/null 2>/dev/null | sed "\$d"' sh |
        awk '{ size = $1; sub(/^ *[0-9]+ (\.\/)?/, "") } $0 != "/dev/null" { print size "\t" $0 }'

  - id: languages
    description: Adds up files and bytes by extension.
    depends_on: [files]
    command: |
      awk -F '\t' '
        { kind = match($2, /[^\/.]\.[^\/.]+$/) ? substr($2, RSTART + 1) : "(none)"; files[kind]++; bytes[kind] += $1 }
        END { for (kind in files) printf "%10.1f KiB %6d files  %s\n", bytes[kind] / 1024, files[kind], kind }
      ' | sort -rn | head -n 10

  - id: largest
    depends_on: [files]
    command: sort -rn | head -n 5 | awk -F '\t' '{ printf "%10.1f KiB  %s\n", $1 / 1024, $2 }'

  - id: notes
    description: Counts the notes that were left for later.
    depends_on: [folder]
    command: |
      cd -- "$(cat)" || exit
      if git rev-parse --is-inside-work-tree >/dev/null 2>&1; then set -- git grep --untracked; else set -- grep -r; fi
      "$@" -Icw -E 'TODO|FIXME|XXX' -- . |
        awk '{ count = $0; sub(/.*:/, "", count); sub(/:[0-9]+$/, "") } count > 0 { printf "%10d  %s\n", count, $0 }' |
        sort -rn | head -n 5

  - id: history
    role: coordinator
    depends_on: [folder]
    prompt: "history of {{ deps.folder }}"
    htn_methods_file: methods/history.yaml

workflows:
  - id: repo-report
    description: A report on a git repository or folder.
    entry_point: folder
    output: |
      # Report on {{ deps.folder }}

      ## Size by kind of file

      {{ deps.languages or "There are no files." }}

      ## Largest files

      {{ deps.largest or "There are no files." }}

      ## Notes left for later

      {{ deps.notes or "There are none." }}

      {{ deps.history }}
