package main

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestFlagsKeepTheirPromise(t *testing.T) {
	checkRecord(t, "flags.txt", describeCommands(t, &commands{}))
}

func describeCommands(t *testing.T, grammar any) describer {
	// These defaults depend on the machine.
	parser, err := kong.New(grammar, kong.Vars{"data": "(data directory)", "logins": "(logins file)"})
	testenv.Check(t, err)
	return func(s *survey) { describeCommand(s, "bulkhead", parser.Model.Node) }
}

// describeCommand describes a command under each of its names. Hidden commands and flags count, since they still work.
func describeCommand(s *survey, path string, command *kong.Node) {
	for _, child := range command.Children {
		for _, name := range append([]string{child.Name}, child.Aliases...) {
			describeCommand(s, path+" "+name, child)
		}
	}
	if len(command.Children) > 0 {
		if command = command.DefaultCmd; command == nil {
			return
		}
	}
	s.add(path+" requires", atMost)
	for i, argument := range command.Positional {
		name := fmt.Sprint("argument ", i+1)
		describeValue(s, path+" "+name, argument, "")
		if argument.Required {
			s.add(path+" requires", atMost, name)
		}
	}
	flags := slices.Concat(command.AllFlags(false)...)
	// A renamed flag that keeps its old name as an alias goes by the old name.
	recordedName := func(f *kong.Flag) string {
		names := longNames(f)
		return names[max(0, slices.IndexFunc(names, func(name string) bool { return s.wanted(path + " " + name) }))]
	}
	for _, f := range flags {
		if f.Required {
			s.add(path+" requires", atMost, recordedName(f))
		}
		for _, name := range longNames(f) {
			subject := path + " " + name
			s.add(subject, atLeast, otherForms(f)...)
			describeValue(s, subject, f.Value, f.PlaceHolder)
			s.add(subject+" requires", atMost)
			for _, other := range flags {
				if other != f && slices.ContainsFunc(f.And, func(group string) bool { return slices.Contains(other.And, group) }) {
					s.add(subject+" requires", atMost, recordedName(other))
				}
			}
		}
	}
}

func longNames(f *kong.Flag) (names []string) {
	for _, name := range append([]string{f.Name}, f.Aliases...) {
		names = append(names, "--"+name)
	}
	return names
}

// otherForms returns a flag's short form and its environment variables.
func otherForms(f *kong.Flag) (forms []string) {
	if f.Short != 0 {
		forms = append(forms, "-"+string(f.Short))
	}
	for _, variable := range f.Envs {
		forms = append(forms, "$"+variable)
	}
	return forms
}

// describeValue describes what a flag or an argument accepts.
func describeValue(s *survey, subject string, value *kong.Value, placeholder string) {
	s.add(subject, atLeast)
	if value.HasDefault {
		s.add(subject, atLeast, "default "+value.Default)
	}
	if value.IsCumulative() {
		s.add(subject, atLeast, "repeatable")
	}
	kind := value.Target.Type()
	for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
		kind = kind.Elem()
	}
	switch {
	case value.IsBool():
		s.add(subject, atLeast, "needs no value")
	case value.Enum != "":
		s.add(subject+" accepts", atLeast, value.EnumSlice()...)
	case strings.Contains(placeholder, "|"):
		// The help lists the values, although the command checks them itself.
		s.add(subject+" accepts", atLeast, strings.Split(placeholder, "|")...)
	case kind.Kind() == reflect.String:
		s.add(subject+" accepts", atLeast, anything)
	default:
		s.add(subject+" accepts", atLeast, "("+kind.String()+")")
	}
}

// describeFields describes a command "run" with the given fields, each written as its type, a space and its tags.
func describeFields(t *testing.T, fields ...string) describer {
	kinds := map[string]any{"string": "", "[]string": []string{}, "bool": false, "int": 0}
	var run []reflect.StructField
	for i, field := range fields {
		kind, tags, _ := strings.Cut(field, " ")
		run = append(run, reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeOf(kinds[kind]), Tag: reflect.StructTag(tags)})
	}
	grammar := reflect.StructOf([]reflect.StructField{{Name: "Run", Type: reflect.StructOf(run), Tag: `cmd:""`}})
	return describeCommands(t, reflect.New(grammar).Interface())
}

func TestTheFlagCheckerTellsBreakingFromHarmless(t *testing.T) {
	const a, argument = `string name:"a" `, `string arg:"" `
	// Semicolons separate fields.
	for _, c := range []struct{ name, before, after, breaks string }{
		{"placeholder and help reworded", a + `placeholder:"X" help:"x"`, a + `placeholder:"Y" help:"y"`, harmless},
		{"argument renamed", argument + `name:"file"`, argument + `name:"path"`, harmless},
		{"optional flag and argument added", a, a + `short:"a" env:"A";string name:"b";` + argument + `optional:""`, harmless},
		{"flag hidden", a, a + `hidden:""`, harmless},
		{"flag renamed with an alias", a + `required:""`, `string name:"b" aliases:"a" required:""`, harmless},
		{"flag and argument become optional", a + `required:"";` + argument, a + `;` + argument + `optional:""`, harmless},
		{"enum grows", a + `enum:"x,y" default:"x"`, a + `enum:"z,y,x" default:"x"`, harmless},
		{"enum becomes free text", a + `enum:"x,y" default:"x"`, a + `default:"x"`, harmless},
		{"listed values become an enum", a + `placeholder:"x|y"`, a + `enum:"x,y" default:"x"`, harmless},
		{"flag renamed", a, `string name:"b"`, "bulkhead run --a"},
		{"short form moves", a + `short:"a"`, a + `;string name:"b" short:"a"`, "bulkhead run --a"},
		{"variable removed", a + `env:"A,B"`, a + `env:"A"`, "bulkhead run --a"},
		{"default changed", a + `default:"x"`, a + `default:"y"`, "bulkhead run --a"},
		{"switch needs a value", `bool name:"a"`, a, "bulkhead run --a"},
		{"value becomes a switch", a, `bool name:"a"`, "bulkhead run --a accepts"},
		{"flag stops being repeatable", `[]string name:"a"`, a, "bulkhead run --a"},
		{"text becomes a number", a, `int name:"a"`, "bulkhead run --a accepts"},
		{"enum shrinks", a + `enum:"x,y" default:"x"`, a + `enum:"x" default:"x"`, "bulkhead run --a accepts"},
		{"flag becomes required", a, a + `required:""`, "bulkhead run requires"},
		{"required flag added", a, a + `;string name:"b" required:""`, "bulkhead run requires"},
		{"flag needs another", a, a + `and:"g";string name:"b" and:"g"`, "bulkhead run --a requires"},
		{"required argument added", argument, argument + ";" + argument, "bulkhead run requires"},
		{"argument removed", argument + ";" + argument, argument, "bulkhead run argument 2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			checkChange(t, describeFields(t, strings.Split(c.before, ";")...), describeFields(t, strings.Split(c.after, ";")...), c.breaks)
		})
	}

	type run struct{ A string }
	before := describeCommands(t, &struct {
		Run run `cmd:""`
	}{})
	t.Run("command renamed", func(t *testing.T) {
		checkChange(t, before, describeCommands(t, &struct {
			Start run `cmd:""`
		}{}), "bulkhead run requires")
	})
	t.Run("command renamed with an alias, and its flag moved to the top", func(t *testing.T) {
		checkChange(t, before, describeCommands(t, &struct {
			A     string
			Start struct{} `cmd:"" aliases:"run"`
		}{}), harmless)
	})
}
