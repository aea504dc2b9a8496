package fit

import (
	"fmt"
	"testing"
)

func TestWhichVariablesATemplateCannotDoWithout(t *testing.T) {
	for text, want := range map[string]string{
		`{{ with nomadVar "nomad/jobs/web" }}{{ .key }}{{ end }}`:               "[{own nomad/jobs/web}]",
		"{{- (nomadVar `/a`).key | toUpper -}}":                                 "[{own a}]",
		`{{ $v := nomadVar "a@prod" }}{{ range (nomadVar "b").Tuples }}{{end}}`: "[{prod a} {own b}]",
		`{{ with nomadVar "a" }}{{ with nomadVar "b" }}{{ end }}{{ end }}`:      "[{own a} {own b}]",
		`{{ if nomadVarExists "a" }}{{ nomadVar "a" }}{{ end }}`:                "[]",
		`{{ with env "X" }}{{ nomadVar "a" }}{{ end }}`:                         "[]",
		`{{ if and (nomadVarExists "a") (nomadVar "a").on }}{{ end }}`:          "[]",
		`{{ nomadVar (printf "a/%s" (env "X")) }}`:                              "[]",
		`{{/* nomadVar "a" */}} nomadVar "b" {{ nomadVarList "c" }}`:            "[]",
		`{{ nomadVar "a@prod.eu" }}`:                                            "[]",
		`{{ nomadVar "a"`:                                                       "[]",
	} {
		if got := fmt.Sprint(VariablesRead(text, "", "", "own")); got != want {
			t.Errorf("%s reads %s, want %s", text, got, want)
		}
	}
	if got := fmt.Sprint(VariablesRead(`{{ nomadVar "a" }}[[ nomadVar "b" ]]`, "[[", "]]", "own")); got != "[{own b}]" {
		t.Errorf("with delimiters of its own it reads %s", got)
	}
}
