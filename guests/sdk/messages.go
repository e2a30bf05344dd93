package sdk

import (
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// AppendFiles finishes a Render handler: it adds a part for each file to the
// parts of the text. It returns a permanent error if there is nothing to send.
func AppendFiles(parts []Part, files []File) ([]Part, error) {
	for _, file := range files {
		parts = append(parts, Part{File: &file})
	}
	if len(parts) == 0 {
		return nil, Permanent("the message has no text and no file")
	}
	return parts, nil
}

// Pack encodes a value for a Part's Data, by its json tags.
func Pack(v any) []byte {
	data, err := abi.Marshal(v)
	if err != nil {
		panic(err) // only a type such as a function cannot be encoded
	}
	return data
}

// Unpack decodes what Pack made. No data leaves v as it is.
func Unpack(data []byte, v any) error {
	if err := abi.Unmarshal(data, v); err != nil {
		return Permanent("the stored part cannot be read: %v", err)
	}
	return nil
}

// ButtonData returns the values to put in the Approve and Deny buttons of an approval prompt.
func ButtonData(handle string) (approve, deny string) { return "y:" + handle, "n:" + handle }

// ButtonApproval reads the value of a pressed button. It returns nil unless the value has the form of [ButtonData].
func ButtonApproval(data string) *Approval {
	verdict, handle, _ := strings.Cut(data, ":")
	if verdict != "y" && verdict != "n" || handle == "" {
		return nil
	}
	return &Approval{Handle: handle, Allow: verdict == "y"}
}

// TypedPrompt returns the line that ends an approval prompt on a platform without buttons.
func TypedPrompt(handle string) string {
	return `To decide, answer "approve ` + handle + `" or "deny ` + handle + `".`
}

// TypedApproval reads an answer to TypedPrompt, in any letter case and perhaps
// after "/" or "!". It returns nil for any other text.
func TypedApproval(text string) *Approval {
	text = strings.Trim(text, " \t\r\n\"“”.")
	if strings.HasPrefix(text, "/") || strings.HasPrefix(text, "!") {
		text = text[1:]
	}
	words := strings.Fields(text)
	if len(words) != 2 || !isCode(words[1]) {
		return nil
	}
	verb := strings.ToLower(words[0])
	if verb != "approve" && verb != "deny" {
		return nil
	}
	return &Approval{Handle: strings.ToUpper(words[1]), Allow: verb == "approve"}
}

// isCode reports whether a word can be an approval's handle. It needs a digit, so that "deny everything" stays a
// message.
func isCode(word string) bool {
	const digits, letters = "0123456789", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return len(word) >= 6 && len(word) <= 16 && strings.Trim(word, digits+letters) == "" && strings.ContainsAny(word, digits)
}

// commandArguments says how many words each of the host's commands takes at most.
var commandArguments = map[string]int{"new": 0, "sessions": 0, "stop": 0, "session": 1, "link": 1}

// TypedCommand reads one of the host's commands (new, sessions, session, stop and link) from ordinary text, and
// returns nil for anything else. The command must follow "/" or "!", unless afterName says that the text followed
// the bot's name. "new" is a command, but "new idea" is a message.
func TypedCommand(text string, afterName bool) *Command {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "/") || strings.HasPrefix(text, "!") {
		text = text[1:]
	} else if !afterName {
		return nil
	}
	words := strings.Fields(text)
	if len(words) == 0 {
		return nil
	}
	name := strings.ToLower(words[0])
	if most, known := commandArguments[name]; !known || len(words)-1 > most {
		return nil
	}
	return &Command{Name: name, Arguments: strings.Join(words[1:], " ")}
}

// CutName removes one of the bot's names from the start of a text, with any ":" or "," after it. Its results are
// the arguments of [TypedCommand].
func CutName(text string, names ...string) (rest string, found bool) {
	text = strings.TrimSpace(text)
	for _, name := range names {
		if name != "" && len(text) > len(name) && strings.EqualFold(text[:len(name)], name) && strings.Contains(" \n:,", text[len(name):][:1]) {
			return strings.TrimSpace(text[len(name)+1:]), true
		}
	}
	return text, false
}
