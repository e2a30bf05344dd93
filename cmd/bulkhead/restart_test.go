package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// newCertificate returns a certificate for 127.0.0.1 with its key, and a client that trusts only it.
func newCertificate(t *testing.T) (certificate, key []byte, client *http.Client) {
	public, private, err := ed25519.GenerateKey(nil)
	testenv.Check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: testenv.Must(x509.CreateCertificate(rand.Reader, template, template, public, private))(t)})
	key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testenv.Must(x509.MarshalPKCS8PrivateKey(private))(t)})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return certificate, key, &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
}

func isReady(client *http.Client, p *process) bool {
	response, err := client.Get(p.URL + "/readyz")
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// wantSIGHUPRefused sends SIGHUP, and waits until the host has logged the cause of its refusal.
func wantSIGHUPRefused(t *testing.T, p *process, cause string) {
	t.Helper()
	logged := len(p.output())
	refusal := regexp.MustCompile(`not restarting.*` + regexp.QuoteMeta(cause))
	testenv.Check(t, p.cmd.Process.Signal(syscall.SIGHUP))
	testenv.Eventually(t, "the host refuses because of "+cause, func() bool {
		select {
		case <-p.exited:
			t.Fatal("the host has ended")
		default:
		}
		return refusal.MatchString(p.output()[logged:])
	})
}

func TestSIGHUPWithAMismatchedCertificateLeavesTheHostServing(t *testing.T) {
	t.Parallel()
	certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	certificate, key, oldClient := newCertificate(t)
	testenv.Check(t, os.WriteFile(certFile, certificate, 0o600), os.WriteFile(keyFile, key, 0o600))
	p := serve(t, t.TempDir(), "--database-url", hosttest.Database(t), "--drain", "0s", "--listen", freeAddress(t), "--tls-cert", certFile, "--tls-key", keyFile)

	certificate, key, newClient := newCertificate(t)
	testenv.Check(t, os.WriteFile(certFile, certificate, 0o600))
	wantSIGHUPRefused(t, p, "private key does not match")
	testenv.Check(t, os.Remove(keyFile))
	wantSIGHUPRefused(t, p, keyFile)
	testenv.Eventually(t, "the old certificate is served", func() bool { return isReady(oldClient, p) })

	testenv.Check(t, os.WriteFile(keyFile, key, 0o600), p.cmd.Process.Signal(syscall.SIGHUP))
	testenv.Eventually(t, "the new certificate is served", func() bool { return isReady(newClient, p) })
}

func TestARestartOrUpdateThatCouldNotStartIsRefused(t *testing.T) {
	t.Parallel()
	data, release, home := t.TempDir(), t.TempDir(), t.TempDir()
	installed, masterKey := filepath.Join(t.TempDir(), "bulkhead"), filepath.Join(data, "master.key")
	copyBinary(t, binary, installed)
	p := serveBinary(t, installed, data, "--database-url", hosttest.Database(t), "--drain", "0s", "--engine", "external", "--operator-home", home)
	root := p.OpenRoot()
	p.EditChat(p.Get("/api/v1/sessions/"+root).Text("chat_id"), object{"admin_mode": true}).Want(200)
	startTurn := func() *hosttest.Turn {
		p.Say(root, "go on")
		return p.Claim()
	}
	source := httptest.NewServer(http.FileServer(http.Dir(release)))
	defer source.Close()
	signingKey := filepath.Join(t.TempDir(), "key")
	public := regexp.MustCompile(`\S+\n`).FindString(run(t, true, nil, "release", "keygen", signingKey))
	p.Put("/admin/api/update-source", object{"revision": p.Get("/admin/api/update-source").Text("revision"), "url": source.URL, "public_key": public}).Want(200)

	// replace moves a file away, and puts any content in its place, until the function that it returns is called.
	replace := func(path, content string) (restore func()) {
		testenv.Check(t, os.Rename(path, path+".kept"))
		if content != "" {
			// A process that another test forks meanwhile would hold the file open.
			syscall.ForkLock.RLock()
			defer syscall.ForkLock.RUnlock()
			testenv.Check(t, os.WriteFile(path, []byte(content), 0o700))
		}
		return func() { testenv.Check(t, os.Rename(path+".kept", path)) }
	}
	for _, c := range []struct{ path, content, cause string }{
		{installed, "", "no such file"},
		{installed, "half of a download", "exec format error"},
		{installed, "#!/bin/sh\necho unknown flag --engine >&2; exit 80", "unknown flag --engine"},
		{installed, "#!/bin/sh\n", "is not Bulkhead"},
		{masterKey, "", "master.key is missing"},
		{masterKey, base64.StdEncoding.EncodeToString(make([]byte, 32)), "another key"},
		{home, "", "--operator-home"},
	} {
		restore := replace(c.path, c.content)
		wantSIGHUPRefused(t, p, c.cause)
		p.Post("/admin/api/restart", nil).Fault(409, "cannot_restart", c.cause)
		p.Post("/admin/api/update", nil).Fault(409, "cannot_restart", c.cause)
		turn := startTurn()
		turn.Call("restart_gateway", nil).Fault(409, "cannot_restart", c.cause)
		turn.Finish("")
		restore()
	}

	// The key goes missing while the restart waits for the turn.
	turn := startTurn()
	turn.Call("restart_gateway", nil).Is("result.status", "queued")
	restore := replace(masterKey, "")
	turn.Finish("")
	waitForNotice(t, p, root, "master.key is missing")
	restore()

	testenv.Check(t, os.WriteFile(filepath.Join(release, "bulkhead-"+runtime.GOOS+"-"+runtime.GOARCH), []byte("for another machine"), 0o700))
	run(t, true, nil, "release", "sign", release, "v1.1.0", "--key", signingKey)
	turn = startTurn()
	turn.Call("update_gateway", nil).Is("result.state", "running")
	turn.Finish("")
	waitForNotice(t, p, root, "exec format error")
	p.Get("/admin/api/update-source").Is("last.state", "rolled_back")
	p.Get("/admin/api/audit").Has("host.restart_refused")
	if starts := strings.Count(p.output(), "is running at"); starts != 1 {
		t.Errorf("the host started %d times", starts)
	}
}

func TestWithAnAdminTokenACommandMakesTheFirstOperator(t *testing.T) {
	t.Parallel()
	database := hosttest.Database(t)
	p := serve(t, t.TempDir(), "--database-url", database, "--drain", "0s")
	if wantText(t, p.output(), "bulkhead operator add NAME"); strings.Contains(p.output(), "/setup#") {
		t.Error("a link was logged")
	}
	login := func(printed string) {
		password := regexp.MustCompile(`password is (\S+)`).FindStringSubmatch(printed)[1]
		p.As("").Post("/admin/api/login", object{"name": "ann", "password": password}).Want(200).Is("role", "admin")
	}
	login(run(t, true, nil, "operator", "add", "ann", "--database-url", database))
	reset := run(t, true, nil, "operator", "reset-password", "ann", "--database-url", database)
	wantText(t, reset, "lockout", "API tokens")
	login(reset)
}
