#compdef gateprof
# Completion for zsh. `gateprof complete` knows what to offer: see gateprof-complete(1).

local -a typed=("${words[@]}") lines header offers
typed[CURRENT]=$QIPREFIX$IPREFIX$PREFIX
lines=("${(@f)$(${${(Q)words[1]}/#\~\//$HOME/} complete $((CURRENT - 1)) "${typed[@]}" 2>/dev/null)}")
header=("${(@ps:\t:)lines[1]}")

if [[ $header[1] == command\ * ]]; then
	shift ${header[1]#* } words
	((CURRENT -= ${header[1]#* }))
	_normal
	return
fi

[[ -z $header[2] ]] || compset -P "${(b)header[2]}" || compset -P "${(b)${(q)header[2]}}"
if [[ $header[1] == files ]]; then
	_files
	return
fi

# _describe wants NAME:DESCRIPTION. A name that ends in a colon is not a whole word yet.
offers=("${(@)${(@)${(@)lines[2,-1]//:/\\:}%$'\t'}/$'\t'/:}")
local -a unfinished=(${(M)offers:#*\\:}) whole=(${offers:#*\\:})
# Before a closing quote, a space would become part of the word.
[[ -z $QISUFFIX ]] || unfinished=($offers) whole=()
_describe gateprof whole -- unfinished -S ''
