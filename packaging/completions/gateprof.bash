# shellcheck shell=bash
# Completion for bash. `gateprof complete` knows what to offer: see gateprof-complete(1).

_gateprof() {
	# shellcheck disable=SC2034 # _init_completion sets them all.
	local cur prev words cword
	local program=${1/#\~\//$HOME/} lines kind rest line added quotes
	_init_completion -n =: || return
	words[cword]=$cur
	mapfile -t lines < <("$program" complete "$cword" "${words[@]}" 2>/dev/null)
	kind=${lines[0]%%$'\t'*}
	rest=${lines[0]##*$'\t'}

	case $kind in
	command\ *)
		# _command_offset counts bash's own words, which also end at = and :.
		local COMP_WORDS=("${words[@]}") COMP_CWORD=$cword
		_command_offset "${kind#* }"
		;;
	files)
		[[ $cur != --*=* ]] || cur=${cur#*=}
		_filedir
		;;
	words)
		# $2 is as much of the word as readline will replace. An open quote needs no escapes.
		quotes=${cur//[^\'\"]/}
		for line in "${lines[@]:1}"; do
			line=${line%%$'\t'*}
			added=${line:${#rest}}
			((!${#added} || ${#quotes} % 2)) || printf -v added %q "$added"
			COMPREPLY+=("$2$added")
		done
		[[ ${COMPREPLY[0]-} != *: ]] || compopt -o nospace
		;;
	esac
}
complete -F _gateprof gateprof
