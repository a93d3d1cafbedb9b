# Saves a session's shell state to @FILE@ without starting a process. The guest drops
# these comments and fills in the words between at signs.
#
# All is kept in one array, since `set -a` exports no array, and no function stays defined:
#   0 saves the state and keeps $?     2 runs before a command, for the DEBUG trap
#   1 is the EXIT trap                 3 counts the commands left to check     4, 5 hold $? and $_
#   6 is set while functrace is on only for the DEBUG trap's sake
__airlock=('__airlock[4]=$?
__airlock() {
	builtin local - IFS=" " __n __x __v __d
	builtin set +aeuxvE
	builtin unset -f __airlock
	for __n in @NAMES@; do
		case ${!__n@a}:$__n in
		*:__airlock | *:__[nxvd] | *:IFS) ;;
		*x*:*) __x+=("$__n=${!__n}") ;;
		*:BASH* | *:COMP_* | *:EPOCH* | *:DIRSTACK | *:EUID | *:FUNCNAME | *:GROUPS | *:HISTCMD | *:HOSTNAME | *:HOSTTYPE | *:LINENO) ;;
		*:MACHTYPE | *:OPTERR | *:OPTIND | *:OSTYPE | *:PIPESTATUS | *:PPID | *:PS4 | *:RANDOM | *:SECONDS | *:SHELLOPTS | *:SRANDOM) ;;
		*:TERM | *:UID | *:_) ;;
		*[aA]*:*) __d+=("$__n") ;;
		*) __v+=("$__n=${!__n}") ;;
		esac
	done
	{
		builtin printf "%s\0" "$PWD" "${__x[@]}" "" "${__v[@]}" ""
		builtin umask
		[[ ! ${__d-} ]] || builtin declare -p "${__d[@]}"
		builtin declare -f
		builtin alias -p
		builtin printf "\0"
	} >|@FILE@
	builtin return "${__airlock[4]}"
}
__airlock && builtin :'
'{ builtin eval "${__airlock[0]}" && builtin :; } >&- 2>&-'
# The EXIT trap does not run after exec or a fatal signal, or once the command has set its own.
# So the state is saved before those, and the trap is put back in front of the command's.
'__airlock_step() {
	builtin local - __n
	builtin set +aeuxvE
	builtin unset -f __airlock_step
	if [[ " $BASH_COMMAND" == *" "@(exec|kill|trap)" "* ]]; then
		builtin eval "${__airlock[1]}"
		((__airlock[3] > 0 || (__airlock[3] = 1)))
	fi
	builtin trap -p EXIT >|@FILE@.trap
	IFS= builtin read -rd "" __n <@FILE@.trap
	builtin eval "builtin set -- $__n"
	if [[ $3 != "${__airlock[1]}"* ]]; then
		__n=$3
		builtin eval "${__airlock[1]}"
		builtin trap -- "${__airlock[1]}
$__n" EXIT
	fi
}
__airlock_step && builtin :
if [[ $BASH_COMMAND == "set "*@(T|functrace)* ]]; then
	__airlock[6]=
elif [[ ${__airlock[6]} && $BASH_COMMAND == *"trap "*" "@(DEBUG|RETURN)* ]]; then
	builtin set +T
fi'
0)
builtin trap -- "${__airlock[1]}" EXIT
