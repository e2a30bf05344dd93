package control_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// turnProblem returns the reason for which the chat's turns are held, or "".
func (r *room) turnProblem() string {
	return r.Get("/api/v1/chats/" + r.chat).Want(200).Text("problem")
}

func TestTextInAnOldEncodingIsRefusedAndKept(t *testing.T) {
	r := open(t)
	const windows1252 = "Ask Jos\xe9 first."
	dir, turn := folderOf(r.Client, r.chat), r.turn("pat")
	for _, name := range []string{"INSTRUCTIONS.md", "MEMORY.md"} {
		revision := r.Get(notesOf(r.chat)).Text("revision")
		write(t, windows1252, dir, name)
		r.Get(notesOf(r.chat)).Fault(422, "invalid_encoding", name, "Windows-1252", "byte 7")
		r.Put(notesOf(r.chat), object{"revision": revision, "instructions": "x", "memory": "y"}).Fault(422, "invalid_encoding", name)
		turn.Call("read_file", object{"path": name}).Fault(422, "invalid_encoding", "Windows-1252")
		if problem := r.turnProblem(); !strings.Contains(problem, name) {
			t.Errorf("the problem is %q", problem)
		}

		replace := object{"file": name, "text": "Ask José first."}
		kept := r.Post(notesOf(r.chat)+"/replace", replace).Want(200).Text("kept_as")
		if old := testenv.Must(os.ReadFile(filepath.Join(dir, kept)))(t); string(old) != windows1252 {
			t.Errorf("the old file is %q", old)
		}
		r.Post(notesOf(r.chat)+"/replace", replace).Fault(409, "conflict")
	}
	r.Get(notesOf(r.chat)).Is("instructions", "Ask José first.", "memory", "Ask José first.")
	write(t, windows1252, dir, "other.txt")
	r.Post(notesOf(r.chat)+"/replace", object{"file": "other.txt", "text": ""}).Fault(409, "conflict")

	// As UTF-16 this is longer than the limit, which counts UTF-8.
	long := "José 🙂" + strings.Repeat("x", 20<<10)
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		write(t, testenv.Must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(long))(t), dir, "INSTRUCTIONS.md")
		r.Get(notesOf(r.chat)).Is("instructions", long, "cut", "")
		turn.Call("read_file", object{"path": "INSTRUCTIONS.md"}).Is("result.content", long)
	}
	for _, broken := range []string{"\xff\xfea\x00\x00\xd8b\x00", "\xff\xfea\x00b", "a\x00b\x00", "\xef\xbb\xbfJos\xe9"} {
		write(t, broken, dir, "INSTRUCTIONS.md")
		r.Get(notesOf(r.chat)).Want(422).Has("INSTRUCTIONS.md", "UTF-")
	}
}

func TestATurnGetsAllOfItsInstructionsOrNone(t *testing.T) {
	allowed := t.TempDir()
	dir := filepath.Join(allowed, "site")
	write(t, "Be brief.", dir, "INSTRUCTIONS.md")
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	r.set(object{"workdir": dir, "auto_mode": true})
	instructions := filepath.Join(dir, "INSTRUCTIONS.md")
	wantProblem := func(words string) {
		t.Helper()
		if problem := r.turnProblem(); !strings.Contains(problem, words) || (words == "") != (problem == "") {
			t.Errorf("the problem is %q, want %q", problem, words)
		}
	}
	wantProblem("")
	testenv.Check(t, os.Rename(dir, dir+"-old"))
	wantProblem(dir + " is missing")
	testenv.Check(t, os.Rename(dir+"-old", dir), os.Remove(instructions), os.Symlink("moved.md", instructions))
	wantProblem("link to a file that does not exist")
	testenv.Check(t, os.Remove(instructions), os.Mkdir(instructions, 0o755))
	wantProblem("not a regular file")
	testenv.Check(t, os.Remove(instructions))
	write(t, strings.Repeat("x", 32<<10)+" Never refund.", instructions)
	wantProblem("at most 32 KiB")

	write(t, "Be brief.", instructions)
	write(t, "x"+strings.Repeat("é", 20<<10), dir, "MEMORY.md")
	wantProblem("")
	turn := r.turn("pat")
	turn.Has("Be brief.", "MEMORY.md goes on").Lacks("\uFFFD")
	turn.Call("write_file", object{"path": "./INSTRUCTIONS.md", "content": strings.Repeat("x", 33<<10)}).Fault(413, "too_large")
	turn.Call("write_file", object{"path": "MEMORY.md", "content": "a\x00b"}).Want(422)
	wantProblem("")
}

func TestASavedSecretIsMaskedInNotesAndNeverOverwrittenByItsMask(t *testing.T) {
	r := open(t)
	secret := hosttest.HookSecret
	dir, memory := folderOf(r.Client, r.chat), "The token is "+secret+"."
	write(t, memory, dir, "MEMORY.md")
	r.turn("pat").Call("handoff", object{"reason": "They sent " + secret}).Want(200)
	viewer := r.Operator("vic", "viewer")
	r.Get("/api/v1/chats/" + r.chat).Has("They sent").Lacks(secret)
	viewer.Get("/api/v1/chats/"+r.chat).Want(200).Lacks("They sent", secret)
	shown := viewer.Get(notesOf(r.chat)).Has("The token is").Lacks(secret).Text("memory")

	saveNotes(r.Client, r.chat, "Be brief.", shown).Want(200).Lacks(secret)
	saveNotes(r.Client, r.chat, "Be kind.", shown+" More.").Fault(409, "conflict", "MEMORY.md", "saved secret")
	if stored := testenv.Must(os.ReadFile(dir + "/MEMORY.md"))(t); string(stored) != memory {
		t.Errorf("the memory is %q", stored)
	}
	r.Get(notesOf(r.chat)).Is("instructions", "Be brief.")
	saveNotes(r.Client, r.chat, "Be brief.", "No token.").Is("memory", "No token.")

	write(t, strings.Repeat("x", 128<<10-len(secret)+1)+secret, dir, "MEMORY.md")
	viewer.Get(notesOf(r.chat)).Is("cut", "true").Lacks(secret[:len(secret)-1])
}
