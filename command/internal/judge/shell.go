package judge

import (
	"regexp"
	"strings"
)

// ShellWord quotes other people's text for a command that an operator may paste.
func ShellWord(text string) string {
	plain := regexp.MustCompile(`^[\w@./][\w@./:=-]*$`)
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
