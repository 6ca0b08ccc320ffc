#compdef runner
# Options come from the program's own --help.
local -a subcommands=(run info check bench devices doctor)
local subcommand=${${(M)subcommands:#$words[2]}:-run}

if [[ $words[CURRENT-1] == --precision ]]; then
  compadd auto fp32 fp16 bf16
elif [[ $PREFIX == -* ]]; then
  compadd -- ${(fu)"$($words[1] $subcommand --help 2>/dev/null | grep -oE -- '--[a-z][a-z0-9-]*')"}
else
  ((CURRENT == 2)) && compadd -a subcommands
  _files
fi
