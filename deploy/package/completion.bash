# Completion for millrace. Where it offers nothing, bash offers file names.

_millrace_describe() {
  case $1 in
    # CASES
  esac
}

_millrace() {
  local path=millrace commands options with_value word is_value=
  _millrace_describe "$path"
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ $is_value ]]; then
      [[ $word == = ]] || is_value=
    elif [[ " $with_value " == *" $word "* ]]; then
      is_value=yes
    elif [[ " $commands " == *" $word "* ]]; then
      path+=" $word"
      _millrace_describe "$path"
    fi
  done
  COMPREPLY=()
  [[ $is_value ]] && return
  word=${COMP_WORDS[COMP_CWORD]}
  [[ $word == -* ]] && commands=$options
  mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
}

complete -o default -F _millrace millrace
