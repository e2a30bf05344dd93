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
	// marker is a file in both the mirror and the remote. Without it, bisync refuses a folder
	// that is empty or whose every file changed. If it disappears, the pass resyncs.
	marker = ".bulkhead-sync"
	// partialSuffix ends the name of a file that is being written.
	partialSuffix = ".bulkhead-part"
)

// alwaysExcluded lists what is never synced, in either direction.
var alwaysExcluded = []string{
	"/INSTRUCTIONS.md", "/MEMORY.md", ".env*", ".git", "node_modules", ignoreFile, marker, "*" + partialSuffix,
	"*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	".ssh", ".gnupg", ".aws", ".netrc", "*service?account*.json",
}

// rules say what is excluded. The host and rclone are given the same expressions, so they cannot disagree.
type rules struct {
	excluded *regexp.Regexp
	filters  string
	// hasNegation says that a line began with !, which is not supported.
	hasNegation bool
}

// readRules fails if .driveignore cannot be read, since syncing without it could upload private files.
func readRules(workspace *os.Root) (rules, error) {
	text, err := readIgnoreFile(workspace)
	if err != nil {
		return rules{}, fault.New(fault.Invalid, "invalid_driveignore", "%s must be a readable file of at most 64 KiB, and not a symlink.", ignoreFile)
	}
	var r rules
	var patterns []string
	for _, glob := range alwaysExcluded {
		patterns = append(patterns, globToRegexp(glob))
	}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(textfile.Decode(text)), "\n") {
		line = strings.TrimSpace(line)
		r.hasNegation = r.hasNegation || strings.HasPrefix(line, "!")
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		pattern := globToRegexp(line)
		if _, err := regexp.Compile(pattern); err != nil || !portable(strings.ReplaceAll(line, "\t", " ")) {
			return rules{}, fault.New(fault.Invalid, "invalid_driveignore",
				"Line %d of %s is not a pattern in UTF-8, such as *.log or build/.", i+1, ignoreFile)
		}
		patterns = append(patterns, pattern)
	}
	// Case is ignored because some file systems ignore it.
	r.filters = "+ /" + marker + "\n"
	for _, pattern := range patterns {
		r.filters += fmt.Sprintf("- /{{(?is:%[1]s)}}\n- /{{(?is:%[1]s)}}/**\n", pattern)
	}
	r.excluded, err = regexp.Compile("^(?is:" + strings.Join(patterns, "|") + ")$")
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

// globToRegexp translates a .gitignore pattern. A slash anywhere but at its end anchors it at the root.
func globToRegexp(glob string) string {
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
