# shellcheck shell=bash
# Bash completion for virt-perf. The words come from its own help.
_virt_perf() {
	local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words word
	if [[ $previous == --debug-dir ]]; then
		mapfile -t COMPREPLY < <(compgen -d -S / -- "$current")
		compopt -o nospace 2>/dev/null || true
		return
	elif ((COMP_CWORD == 1)); then
		words=$("$1" --help | sed -n '/^Commands/,/^$/s/^  \([a-z]*\) .*/\1/p')
	elif [[ $previous == --vm ]]; then
		words=$("$1" list --json 2>/dev/null | sed -n 's/^ *"name": "\([[:alnum:]_.+-]*\)",$/\1/p')
	elif [[ $previous == --format ]]; then
		words="folded pprof"
	elif [[ $current == -* ]]; then
		words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-., \)\?\(--[a-z-]*\).*/\2/p')
	fi
	COMPREPLY=()
	for word in $words; do
		[[ $word != "$current"* ]] || COMPREPLY+=("$word")
	done
}
complete -o default -F _virt_perf virt-perf
