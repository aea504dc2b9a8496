package judge

import (
	"regexp"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w@./][\w@./:=-]*$`)

// shellWord quotes other people's text for a command that an operator may paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
