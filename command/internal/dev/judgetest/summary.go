package judgetest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// AfterGrace is a verdict once nothing has changed for a long time.
func AfterGrace(v verdict.Verdict) verdict.Verdict {
	return v.Ripen(func(verdict.Key) time.Duration { return 24 * time.Hour })
}

// Summary gives a verdict's state at first and after every grace period, then
// its codes, with "!" before those of warnings.
func Summary(v verdict.Verdict) string {
	ripe := AfterGrace(v)
	var codes []string
	for _, reason := range ripe.Reasons() {
		codes = append(codes, string(reason.Code))
	}
	for _, warning := range ripe.Warnings {
		codes = append(codes, "!"+string(warning.Code))
	}
	slices.Sort(codes)
	return strings.TrimSpace(fmt.Sprintf("%s>%s %s", v.State(false), ripe.State(false), strings.Join(slices.Compact(codes), " ")))
}

// Tells reports whether a verdict's reasons or warnings hold some words.
func Tells(v verdict.Verdict, words string) bool {
	var lines []string
	for _, reason := range slices.Concat(v.Reasons(), v.Warnings) {
		lines = append(lines, reason.Message)
		lines = append(lines, reason.Details...)
	}
	return strings.Contains(strings.Join(lines, "\n"), words)
}
