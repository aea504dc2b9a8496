package command

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/host/settings"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const settingsPrefix = "NOMAD_EXT_"

// ownSetting is a variable of ours that stands for flags.
type ownSetting struct {
	name string
	// flag is the one whose value it holds. If that is empty, it holds flags.
	flag string
}

var (
	drainOptions   = ownSetting{name: "NOMAD_EXT_DRAIN_OPTIONS"}
	restoreOptions = ownSetting{name: "NOMAD_EXT_RESTORE_OPTIONS"}
	rebootOptions  = ownSetting{name: "NOMAD_EXT_REBOOT_OPTIONS"}
	rebootWindow   = ownSetting{name: "NOMAD_EXT_REBOOT_WINDOW", flag: "window"}
	rebootIf       = ownSetting{name: "NOMAD_EXT_REBOOT_IF", flag: "if"}
	notifyCommand  = ownSetting{name: "NOMAD_EXT_NOTIFY", flag: "notify"}
)

func ownNames() []string {
	return []string{
		drainOptions.name, restoreOptions.name, rebootOptions.name, rebootWindow.name, rebootIf.name, notifyCommand.name,
		"NOMAD_EXT_SYSLOG_SOCKET",
	}
}

// configurable is a command that a systemd unit runs.
type configurable interface {
	definition
	// ownSettings lists those that it takes. A later one overrides an earlier one.
	ownSettings() []ownSetting
	// try checks arguments on a new command, which does nothing. It also reports whether
	// they ask for work that a bad setting must not prevent.
	try(args []string) (urgent bool, err error)
}

func declareSettings(f *flagSet) {
	const usage = `Read variables, and flags that override those before this one, from a file. A leading "-" makes it optional.`
	given := false
	f.custom(flagInfo{name: "settings", value: "file", usage: usage, predictor: complete.PredictFiles("*")},
		func(path string) error {
			if given || path == "" {
				return errors.New("name one file, once")
			}
			given = true
			return nil
		})
}

// tryFlags is the start of every try.
func (m *Meta) tryFlags(c definition, args []string) (rest []string, err error) {
	m.name = c.Name()
	m.flags = flagsOf(c)
	rest, err = m.flags.parse(args)
	if err == nil {
		err = m.flags.exclusive("verbose", "quiet")
	}
	return rest, err
}

// settingsFaults is what could not be used of a settings file.
type settingsFaults struct {
	path   string
	lines  []string
	urgent bool
}

func (s *settingsFaults) add(line int, problem string) {
	where := fmt.Sprintf("Line %d", line)
	if line == 0 {
		where = "The environment"
	}
	s.lines = append(s.lines, where+": "+problem)
}

// report refuses to go on, since a default might do what the bad line forbade. A
// shutdown's drain and a boot's restore do more good than harm, so they only warn.
func (s *settingsFaults) report(mon *monitor.Monitor) error {
	switch {
	case len(s.lines) == 0:
		return nil
	case s.urgent:
		mon.Warn(verdict.Because(verdict.CodeBadSettings, verdict.Subject{}, "Going on without some of "+s.path, s.lines...))
		return nil
	default:
		return verdict.Because(verdict.CodeBadSettings, verdict.Subject{}, "Cannot use the settings in "+s.path, s.lines...)
	}
}

// applySettings puts the variables of -settings in the environment, and the flags that
// they stand for in the arguments.
func applySettings(c definition, args []string) ([]string, *settingsFaults) {
	faults := &settingsFaults{}
	command, reads := c.(configurable)
	if !reads {
		return args, faults
	}
	end, path := lastSettings(flagsOf(c), args)
	if path == "" {
		return args, faults
	}
	args = append(faults.extend(command, args[:end], args[end:], path), args[end:]...)
	if len(faults.lines) > 0 {
		faults.urgent, _ = command.try(args)
	}
	return args, faults
}

// lastSettings gives the value of -settings, and where it ends among the arguments.
func lastSettings(flags *flagSet, args []string) (end int, path string) {
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		name, value, _ := strings.Cut(args[i], "=")
		if flags.takesValue(args[i]) && i+1 < len(args) {
			i++
			value = args[i]
		}
		if name == "-settings" || name == "--settings" {
			end = i + 1
			path = value
		}
	}
	return end, path
}

// extend reads a file, and gives the arguments before it with its flags added.
func (s *settingsFaults) extend(c configurable, before, after []string, path string) []string {
	lines := s.load(path)
	before = slices.Clone(before)
	check := func(flags []string) error {
		_, err := c.try(slices.Concat(before, flags, after))
		return err
	}
	var all []string
	for _, setting := range c.ownSettings() {
		all = append(all, slices.Concat(setting.flags()...)...)
	}
	// A mistake on the command line itself is not the file's.
	if check(all) == nil || check(nil) != nil {
		return append(before, all...)
	}
	for _, setting := range c.ownSettings() {
		for _, flag := range setting.flags() {
			if err := check(flag); err != nil {
				s.add(lines[setting.name], setting.name+": "+err.Error())
			} else {
				before = append(before, flag...)
			}
		}
	}
	return before
}

// load sets the file's variables, and gives the line of each.
func (s *settingsFaults) load(path string) map[string]int {
	path, optional := strings.CutPrefix(path, "-")
	s.path = path
	// Ours count as set, so that a line can add to one.
	var environment []string
	for _, name := range ownNames() {
		environment = append(environment, name+"=")
	}
	found, faults, err := settings.Read(path, append(environment, os.Environ()...))
	if err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
		s.lines = append(s.lines, "It cannot be read: "+err.Error())
	}
	for _, fault := range faults {
		s.add(fault.Line, fault.Problem)
	}
	lines := map[string]int{}
	for _, setting := range found {
		lines[setting.Name] = setting.Line
		if err := apply(setting); err != nil {
			s.add(setting.Line, err.Error())
		}
	}
	return lines
}

// apply refuses a line that would look as if it took effect, and did not.
func apply(setting settings.Setting) error {
	switch {
	case looksOurs(setting.Name) && !slices.Contains(ownNames(), setting.Name):
		return fmt.Errorf("%s is no setting; there are %s", setting.Name, strings.Join(ownNames(), ", "))
	case setting.Name == "Environment" || setting.Name == "EnvironmentFile":
		return fmt.Errorf(`%s= belongs in a unit; here, write NAME="value"`, setting.Name)
	default:
		return os.Setenv(setting.Name, setting.Value)
	}
}

// looksOurs holds for a name that was meant for one of ours, if with a slip in its prefix.
func looksOurs(name string) bool {
	name = strings.ToUpper(name)
	return strings.HasPrefix(name, settingsPrefix) || strings.HasPrefix(name, "NOMADEXT") ||
		(strings.HasPrefix(name, "NOMAD") && strings.Contains(name, "_REBOOT_"))
}

// flags gives the flags that the setting stands for now, each with the words that follow it.
func (s ownSetting) flags() (flags [][]string) {
	value := os.Getenv(s.name)
	if s.flag != "" && value != "" {
		return [][]string{{"-" + s.flag + "=" + value}}
	}
	for word := range strings.FieldsSeq(value) {
		if strings.HasPrefix(word, "-") || len(flags) == 0 {
			flags = append(flags, nil)
		}
		flags[len(flags)-1] = append(flags[len(flags)-1], word)
	}
	return flags
}
