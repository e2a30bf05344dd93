package drive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const (
	ignoreFile     = ".driveignore"
	maxIgnoreBytes = 64 << 10
	// marker is on both of rclone's sides. Without it, bisync refuses an empty
	// folder, or one whose every file changed. Its loss shows that the folder is not as it was.
	marker = ".bulkhead-sync"
	// partial ends the name of a file that is being written.
	partial = ".bulkhead-part"
)

// builtIn never moves in either direction.
var builtIn = []string{
	"/INSTRUCTIONS.md", "/MEMORY.md", ".env*", ".git", "node_modules", ignoreFile, marker, "*" + partial,
	"*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	".ssh", ".gnupg", ".aws", ".netrc", "*service?account*.json",
}

// rules say what is excluded. The host and rclone are given the same expression, so they cannot disagree.
type rules struct {
	excluded *regexp.Regexp
	filters  string
	// negated says that a line began with !, which brings nothing back.
	negated bool
}

// readRules fails if .driveignore cannot be read, rather than move what it may name.
func readRules(workspace *os.Root) (rules, error) {
	text, err := readIgnoreFile(workspace)
	if err != nil {
		return rules{}, fault.New(fault.Invalid, "invalid_driveignore", "%s must be a readable file of at most 64 KiB, and not a symlink.", ignoreFile)
	}
	var r rules
	var patterns []string
	for _, glob := range builtIn {
		patterns = append(patterns, expression(glob))
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(textfile.Decode(text)), "\n") {
		line = strings.TrimSpace(line)
		r.negated = r.negated || strings.HasPrefix(line, "!")
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		pattern := expression(line)
		if _, err := regexp.Compile(pattern); err != nil || !portable(strings.ReplaceAll(line, "\t", " ")) {
			return rules{}, fault.New(fault.Invalid, "invalid_driveignore",
				"Line %d of %s is not a pattern in UTF-8, such as *.log or build/.", i+1, ignoreFile)
		}
		patterns = append(patterns, pattern)
	}
	// Case is ignored because some file systems ignore it.
	all := "(?is:" + strings.Join(patterns, "|") + ")"
	r.filters = "+ /" + marker + "\n"
	for _, pattern := range patterns {
		r.filters += fmt.Sprintf("- /{{(?is:%[1]s)}}\n- /{{(?is:%[1]s)}}/**\n", pattern)
	}
	r.excluded, err = regexp.Compile("^" + all + "$")
	return r, err
}

func readIgnoreFile(workspace *os.Root) (string, error) {
	info, err := workspace.Lstat(ignoreFile)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxIgnoreBytes {
		return "", fs.ErrInvalid
	}
	file, err := openRegular(workspace, ignoreFile)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxIgnoreBytes))
	return string(text), err
}

var globToken = regexp.MustCompile(`\*\*/|\*+|\[[^\]\[{}\\]+\]|\\.|.`)

// expression translates a pattern in the manner of .gitignore: one with a slash before its end starts at the top.
func expression(glob string) string {
	glob = strings.TrimRight(glob, "/")
	pattern := "(?:.*/)?"
	if strings.Contains(glob, "/") {
		pattern, glob = "", strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/")
	}
	return pattern + globToken.ReplaceAllStringFunc(glob, func(token string) string {
		switch {
		case token == "**/":
			return "(?:.*/)?"
		case token == "*":
			return "[^/]*"
		case token[0] == '*':
			return ".*"
		case token == "?":
			return "[^/]"
		case token[0] == '[' && len(token) > 1:
			return strings.Replace(token, "[!", "[^", 1)
		case token[0] == '\\' && len(token) > 1:
			token = token[1:]
		}
		if token == "{" || token == "}" { // these would end rclone's {{ }}
			return fmt.Sprintf(`\x%x`, token)
		}
		return regexp.QuoteMeta(token)
	})
}
