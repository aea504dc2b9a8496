package judge

import (
	"regexp"
	"strings"
)

// shellWord quotes other people's text for a command that an operator may paste.
func shellWord(text string) string {
	plain := regexp.MustCompile(`^[\w@./][\w@./:=-]*$`)
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
