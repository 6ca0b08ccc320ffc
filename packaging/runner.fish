# Completion for fish. Options come from the program's own --help.
function __runner_options
    set -l words (commandline -opc)
    set -l subcommand run
    contains -- "$words[2]" info check bench devices doctor; and set subcommand $words[2]
    runner $subcommand --help 2>/dev/null | string match -ra -- '--[a-z][a-z0-9-]*'
end

complete -c runner -n __fish_use_subcommand -a 'run info check bench devices doctor'
complete -c runner -n 'string match -q -- "-*" (commandline -ct)' -a '(__runner_options)'
complete -c runner -l precision -x -a 'auto fp32 fp16 bf16'
