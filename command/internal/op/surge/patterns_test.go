package surge

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestSurgePatterns(t *testing.T) {
	key := model.JobKey{Namespace: "prod", ID: "api.v2/eu"}
	for pattern, want := range map[string]bool{
		"api.v2/eu": true, " api.v2/eu\r": true, "api*": true, "*": true, "api.v?/eu@prod": true, "*@pro*": true,
		"api": false, "apixv2/eu": false, "api*@dev": false, "*prod": false, "[a]pi*": false,
	} {
		if got := matches(pattern, key); got != want {
			t.Errorf("%q: %v, want %v", pattern, got, want)
		}
	}
}
