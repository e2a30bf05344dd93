package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/spelling"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

const (
	capabilityKey = "x-agent-capability"
	maxScope      = 128
)

// setPolicy sets an operation's scope, and whether it writes and needs approval. An x-agent-capability that
// is not understood in full skips the operation, since a guess could drop an approval that its author meant.
func (r *reader) setPolicy(e *entry, operation *sdk.Operation) error {
	if e.strayCapability != nil {
		return e.strayCapability
	}
	for _, member := range slices.Concat(e.operation.Members(), e.item.Members()) {
		if isRuleExtension(member) {
			return fmt.Errorf("it has %.80q outside x-agent-capability, where it has no effect; move it inside, as approval or risk", member.Key)
		}
	}
	operation.Writes = e.method != "GET" && e.method != "HEAD"
	capability := e.operation.Get(capabilityKey)
	if capability == nil && r.usesCapabilities {
		return errors.New("it has no x-agent-capability, while other operations in the document do")
	}
	if capability != nil {
		if err := applyCapability(capability, operation); err != nil {
			return fmt.Errorf("its x-agent-capability %w", err)
		}
	}
	if operation.Scope == "" && operation.Writes {
		operation.Scope = scopePrefix(e) + ".write"
	}
	operation.Scope = cmp.Or(operation.Scope, scopePrefix(e)+".read")
	return nil
}

// capabilityLike returns the first key of an object that is x-agent-capability or a misspelling of it, apart from except.
func capabilityLike(node *tree.Node, except string) string {
	for _, member := range node.Members() {
		if member.Key != except && spelling.Nearest(member.Key, capabilitySpellings) != "" {
			return member.Key
		}
	}
	return ""
}

var (
	capabilitySpellings = []string{capabilityKey, "x-agent-capabilities", "x-agent-capability-v1"}
	// ruleKeys are the parts of a declaration whose loss would let more through.
	ruleKeys = []string{"approval", "risk", "execution"}
)

// isRuleExtension reports whether a key that starts with "x-" looks like a part of a declaration, or holds one.
func isRuleExtension(member tree.Member) bool {
	if member.Key == capabilityKey || !strings.HasPrefix(strings.ToLower(member.Key), "x-") {
		return false
	}
	name, forAgents := strings.CutPrefix(spelling.Fold(member.Key[2:]), "agent")
	isRule := func(name string) bool {
		return strings.Contains(name, "approv") || name == "risklevel" || name == "highrisk" || spelling.Nearest(name, ruleKeys) != ""
	}
	return isRule(name) || forAgents && slices.ContainsFunc(member.Value.Members(), func(inner tree.Member) bool { return isRule(spelling.Fold(inner.Key)) })
}

// misplaced returns an error if an object that is no operation has a declaration.
func misplaced(node *tree.Node, place string) error {
	if key := capabilityLike(node, ""); key != "" {
		return fmt.Errorf("%.80q is %s, where it has no effect; put x-agent-capability on each operation", key, place)
	}
	return nil
}

// documentCapability finds a declaration in the parts of a document that all operations share.
func documentCapability(document *tree.Node) error {
	err := cmp.Or(misplaced(document, "at the top of the document"), misplaced(document.Get("info"), `under "info"`), misplaced(document.Get("paths"), `under "paths"`))
	for _, tag := range document.Get("tags").Items() {
		err = cmp.Or(err, misplaced(tag.Value, "on a tag"))
	}
	return err
}

// strayCapability finds a declaration, or a part of one, that was meant for an operation but would not be read.
// The path and the operation are given as they are written, before any $ref is followed.
func (r *reader) strayCapability(e *entry, path, operation *tree.Node) error {
	if key := capabilityLike(e.operation, capabilityKey); key != "" {
		return fmt.Errorf("it has %.80q; write x-agent-capability", key)
	}
	err := cmp.Or(r.sharedCapability, misplaced(path, "on its path"), misplaced(e.item, "on its path"),
		misplaced(e.operation.Get("requestBody"), "on its body"), misplaced(e.operation.Get("responses"), "under its responses"))
	for _, parameter := range e.operation.Get("parameters").Items() {
		err = cmp.Or(err, misplaced(parameter.Value, "on a parameter"))
	}
	if operation != e.operation {
		err = cmp.Or(err, misplaced(operation, "beside a $ref"))
	}
	// In YAML, a line that is indented too little lands on the operation or on the path.
	for _, member := range slices.Concat(e.operation.Members(), e.item.Members()) {
		if !strings.HasPrefix(member.Key, "x-") && spelling.Nearest(member.Key, ruleKeys) != "" {
			err = cmp.Or(err, fmt.Errorf("it has %.80q outside x-agent-capability, where it has no effect; move it inside", member.Key))
		}
	}
	return err
}

// field is a key of a declaration. Only the keys within one that has fields are checked.
type field struct {
	name   string
	kind   tree.Kind
	fields []field
}

// capabilityFields are those of version 1 of the Agent Capability Contract. The kind Missing takes any value.
var capabilityFields = []field{
	{"version", tree.Missing, nil},
	{"enabled", tree.Bool, nil},
	{"scope", tree.String, nil},
	{"risk", tree.Object, []field{{"level", tree.String, nil}}},
	{"subject", tree.Object, []field{{"required", tree.Bool, nil}}},
	{"approval", tree.Object, []field{{"required", tree.Bool, nil}, {"prompt", tree.String, nil}, {"when", tree.Array, nil}}},
	{"audit", tree.Object, []field{{"sensitive", tree.Bool, nil}}},
	{"execution", tree.Object, []field{
		{"readonly", tree.Bool, nil}, {"idempotent", tree.Bool, nil}, {"timeout_ms", tree.Number, nil},
		{"rate_limit", tree.Object, []field{{"count", tree.Number, nil}, {"window", tree.String, nil}}},
	}},
	{"guidance", tree.Object, nil},
}

var kindNames = map[tree.Kind]string{tree.Bool: "true or false", tree.Number: "a number", tree.String: "a string", tree.Array: "a list", tree.Object: "an object"}

func checkFields(node *tree.Node, prefix string, fields []field) error {
	var names []string
	for _, f := range fields {
		names = append(names, f.name)
	}
	for _, member := range node.Members() {
		i := slices.Index(names, member.Key)
		switch {
		case i < 0 && strings.HasPrefix(member.Key, "x-") && spelling.Nearest(member.Key[2:], names) == "" && !isRuleExtension(member):
		case i < 0:
			advice := "the keys there are " + strings.Join(names, ", ") + `, and your own that start with "x-"`
			if meant := spelling.Nearest(strings.TrimPrefix(member.Key, "x-"), names); meant != "" {
				advice = "write " + prefix + meant
			}
			return fmt.Errorf("has the unknown key %.80q; %s", prefix+member.Key, advice)
		case fields[i].kind != tree.Missing && member.Value.Kind() != fields[i].kind:
			return fmt.Errorf("must give %s as %s", prefix+member.Key, kindNames[fields[i].kind])
		case fields[i].fields != nil:
			if err := checkFields(member.Value, prefix+member.Key+".", fields[i].fields); err != nil {
				return err
			}
		}
	}
	return nil
}

func applyCapability(capability *tree.Node, operation *sdk.Operation) error {
	if version := capability.Get("version").Text(); version != "1" && version != "1.0" {
		return errors.New("must have version: 1")
	}
	if err := checkFields(capability, "", capabilityFields); err != nil {
		return err
	}
	// Guidance is free text for a model, but a rule that is indented too far lands in it.
	for _, member := range capability.Get("guidance").Members() {
		if spelling.Nearest(member.Key, ruleKeys) != "" {
			return fmt.Errorf("has %.80q under guidance, where it has no effect", member.Key)
		}
	}
	if !capability.Get("enabled").True() {
		return errors.New("does not have enabled: true")
	}
	operation.Scope = capability.Get("scope").Text()
	if len(operation.Scope) > maxScope || strings.ContainsFunc(operation.Scope, invalidInScope) {
		return fmt.Errorf(`must give a scope of up to %d bytes, with no space, comma or "*"`, maxScope)
	}
	given := capability.Get("risk").Get("level")
	level := strings.ToLower(given.Text())
	if given != nil && level != "low" && level != "medium" && level != "high" {
		return errors.New("must give risk.level as low, medium or high")
	}
	// Conditions are not evaluated, so a conditional approval is always required. A prompt implies that someone is asked.
	approval := capability.Get("approval")
	operation.Approval = level == "high" || approval.Get("required").True() || len(approval.Get("when").Items()) > 0 ||
		approval.Get("prompt") != nil && approval.Get("required") == nil
	if readonly := capability.Get("execution").Get("readonly"); readonly != nil {
		operation.Writes = !readonly.True()
		operation.ReadOnly = readonly.True() && operation.Method != "GET" && operation.Method != "HEAD" //nolint:usestdlibvars // Guests must not link net/http.
	}
	return nil
}

func invalidInScope(r rune) bool {
	return r == '*' || r == ',' || unicode.IsSpace(r) || unicode.IsControl(r)
}
