# Completion for bash. Options come from the program's own --help.
_runner() {
  local commands="run info check bench devices doctor" command=run word=${COMP_WORDS[COMP_CWORD]}
  [[ " $commands " == *" ${COMP_WORDS[1]} "* ]] && command=${COMP_WORDS[1]}
  COMPREPLY=()
  if [[ ${COMP_WORDS[COMP_CWORD - 1]} == --precision ]]; then
    mapfile -t COMPREPLY < <(compgen -W "auto fp32 fp16 bf16" -- "$word")
  elif [[ $word == -* ]]; then
    local options
    options=$("${COMP_WORDS[0]}" "$command" --help 2>/dev/null | grep -oE -- '--[a-z][a-z0-9-]*' | sort -u)
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word")
  elif ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word"; compgen -f -- "$word")
  fi
}
complete -o default -o filenames -F _runner runner
