package command

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/posener/complete"
)

const helpAll = "help-all"

// errHelpAll is how parsing answers -help-all. As for -h that is an error, so that the flag
// is a mistake in a settings file, and no way to exit 0 without a drain.
var errHelpAll = fmt.Errorf("%w", flag.ErrHelp)

// flagSet is the one declaration of a command's flags, from which come its
// parser, its help and its completion.
type flagSet struct {
	set   *flag.FlagSet
	flags []flagInfo
	// section heads the flags declared next.
	section section
	// advice says what to do instead of a flag that the command refuses.
	advice map[string]string
	// typed holds the values that each flag was given, as they were typed.
	typed map[string][]string
}

type flagInfo struct {
	name, usage string
	section     section
	// value names the flag's argument in help, and is empty for a switch.
	value     string
	fallback  string
	predictor complete.Predictor
	// repeated is set if each use adds a value.
	repeated bool
}

func newFlagSet() *flagSet {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	return &flagSet{set: set, section: ownSection, advice: map[string]string{}, typed: map[string][]string{}}
}

func (f *flagSet) add(info flagInfo) {
	info.section = f.section
	f.flags = append(f.flags, info)
}

// under puts flags in a section until the function that it gives is called.
func (f *flagSet) under(heading section) (end func()) {
	before := f.section
	f.section = heading
	return func() { f.section = before }
}

// in lists a section's flags.
func (f *flagSet) in(heading section) []flagInfo {
	return slices.DeleteFunc(slices.Clone(f.flags), func(info flagInfo) bool { return info.section != heading })
}

// refuse answers a flag with advice. If it was declared, it leaves help and completion.
func (f *flagSet) refuse(name, advice string) {
	f.advice[name] = advice
	f.flags = slices.DeleteFunc(f.flags, func(info flagInfo) bool { return info.name == name })
}

func (f *flagSet) toggle(target *bool, name, usage string) {
	f.set.BoolVar(target, name, *target, "")
	f.add(flagInfo{name: name, usage: usage, predictor: complete.PredictNothing})
}

// custom declares a flag with a value, which parse checks and stores.
func (f *flagSet) custom(info flagInfo, parse func(string) error) {
	if info.predictor == nil {
		info.predictor = complete.PredictAnything
	}
	f.set.Func(info.name, "", parse)
	f.add(info)
}

// text declares a string flag. Its default is not shown, since it may be a secret.
func (f *flagSet) text(target *string, name, value, usage string, predictor complete.Predictor) {
	f.custom(flagInfo{name: name, value: value, usage: usage, predictor: predictor}, func(text string) error {
		*target = text
		return nil
	})
}

// required declares a string flag for which an empty value, as from an unset
// shell variable, is a mistake rather than the default.
func (f *flagSet) required(name, value, usage string, predictor complete.Predictor, store func(string)) {
	f.custom(flagInfo{name: name, value: value, usage: usage, predictor: predictor}, func(text string) error {
		if strings.TrimSpace(text) == "" {
			return errors.New("it must not be empty")
		}
		store(text)
		return nil
	})
}

func (f *flagSet) list(target *[]string, name, value, usage string, predictor complete.Predictor) {
	f.required(name, value, usage+" May be repeated.", predictor, func(text string) { *target = append(*target, text) })
	f.flags[len(f.flags)-1].repeated = true
}

func (f *flagSet) duration(target *time.Duration, name string, fallback time.Duration, usage string) {
	*target = fallback
	info := flagInfo{name: name, value: "duration", usage: usage, predictor: complete.PredictSet("30s", "1m", "5m", "30m", "1h")}
	if fallback != 0 {
		info.fallback = shortDuration(fallback)
	}
	f.custom(info, func(text string) (err error) {
		*target, err = parseDuration(text)
		return err
	})
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d < 0 {
		return 0, errors.New("give a duration that is not negative, with its unit, such as 90s or 1h30m")
	}
	return d, nil
}

// shortDuration writes 1h for 1h0m0s.
func shortDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

func (f *flagSet) number(target *int, name string, fallback, least, most int, usage string) {
	*target = fallback
	f.custom(flagInfo{name: name, value: "n", usage: usage, fallback: strconv.Itoa(fallback)}, wholeNumber(target, least, most))
}

// wholeNumber parses a flag's value into target.
func wholeNumber(target *int, least, most int) func(string) error {
	return func(text string) (err error) {
		*target, err = strconv.Atoi(strings.TrimSpace(text))
		if err != nil || *target < least || *target > most {
			return fmt.Errorf("give a whole number from %d to %d", least, most)
		}
		return nil
	}
}

func (f *flagSet) pairs(target *map[string]string, name, usage string) {
	*target = map[string]string{}
	f.custom(flagInfo{name: name, value: "key=value", usage: usage + " May be repeated."}, func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			return errors.New("write it as key=value")
		}
		(*target)[key] = value
		return nil
	})
}

// choice declares a flag that takes one of a few words.
func choice[T ~string](f *flagSet, target *T, name string, fallback T, usage string, options ...T) {
	*target = fallback
	words := make([]string, len(options))
	for i, option := range options {
		words[i] = string(option)
	}
	info := flagInfo{
		name: name, value: strings.Join(words, "|"), usage: usage, fallback: string(fallback), predictor: complete.PredictSet(words...),
	}
	f.custom(info, func(text string) error {
		*target = T(strings.ToLower(strings.TrimSpace(text)))
		if !slices.Contains(options, *target) {
			return fmt.Errorf("use one of %s", strings.Join(words, ", "))
		}
		return nil
	})
}

// parse reads flags from anywhere among the arguments, and gives the rest. It
// goes on past a bad flag, so that -json holds for the error too.
func (f *flagSet) parse(args []string) (rest []string, first error) {
	for len(args) > 0 {
		if args[0] == "--" {
			return append(rest, args[1:]...), first
		}
		if len(args[0]) < 2 || args[0][0] != '-' {
			rest = append(rest, args[0])
			args = args[1:]
			continue
		}
		n := 1
		if f.takesValue(args[0]) && len(args) > 1 {
			n = 2
		}
		err := f.set.Parse(args[:n])
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		switch {
		case n == 2:
			value = args[1]
		case !hasValue:
			value = "true"
		}
		f.typed[name] = append(f.typed[name], value)
		if advice := f.advice[name]; advice != "" {
			err = fmt.Errorf("this command refuses -%s; %s", name, advice)
		}
		if name == helpAll {
			err = errHelpAll
		}
		first = cmp.Or(first, err)
		args = args[n:]
	}
	return rest, first
}

// takesValue reports whether a word is a flag whose value is the next word.
func (f *flagSet) takesValue(word string) bool {
	return strings.HasPrefix(word, "-") && slices.ContainsFunc(f.flags, func(info flagInfo) bool {
		return info.value != "" && info.name == strings.TrimLeft(word, "-")
	})
}

// given lists those of the named flags that were on the command line, other
// than as a switch set to false.
func (f *flagSet) given(names ...string) []string {
	var found []string
	f.set.Visit(func(set *flag.Flag) {
		if slices.Contains(names, set.Name) && set.Value.String() != "false" {
			found = append(found, "-"+set.Name)
		}
	})
	return found
}

// exclusive refuses more than one of the named flags.
func (f *flagSet) exclusive(names ...string) error {
	if given := f.given(names...); len(given) > 1 {
		return usageError(strings.Join(given, " and ") + " cannot be used together")
	}
	return nil
}

func (f *flagSet) completions() complete.Flags {
	flags := complete.Flags{}
	line := strings.Fields(os.Getenv("COMP_LINE"))
	for _, info := range append(slices.Clone(f.flags), flagInfo{name: helpAll, predictor: complete.PredictNothing}) {
		flags["-"+info.name] = info.predictor
		// The spelling with two dashes is offered only to those who began it,
		// or every flag would be listed twice.
		for _, word := range line {
			word, _, _ = strings.Cut(word, "=")
			if strings.HasPrefix(word, "--") && strings.HasPrefix("--"+info.name, word) {
				flags["--"+info.name] = info.predictor
			}
		}
	}
	return flags
}

func isHelp(err error) bool { return errors.Is(err, flag.ErrHelp) }
