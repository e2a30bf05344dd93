package update_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
)

// The test binary plays the host. A copy learns its version and its flaw from a trailer added to the file.
const (
	trailerSize    = 32
	configVariable = "UPDATE_TEST_CONFIG"
)

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 2 && os.Args[1] == "runner":
		if err := os.WriteFile("runner.pid", fmt.Append(nil, os.Getpid()), 0o600); err != nil {
			panic(err)
		}
		update.RunChild()
	case len(os.Args) == 3 && os.Args[1] == "host":
		panic(runFakeHost(os.Args[2]))
	}
	os.Exit(m.Run())
}

type health struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
}

func identity(binary string) (version, flaw string) {
	file, err := os.Open(binary)
	if err != nil {
		panic(err)
	}
	defer file.Close()
	info, _ := file.Stat()
	trailer := make([]byte, trailerSize)
	_, _ = file.ReadAt(trailer, info.Size()-trailerSize)
	version, flaw, _ = strings.Cut(string(bytes.TrimSpace(trailer)), " ")
	return version, flaw
}

func runFakeHost(address string) error {
	// No host outlives a test that was killed.
	time.AfterFunc(5*time.Minute, func() { os.Exit(1) })
	hangUp := make(chan os.Signal, 1)
	signal.Notify(hangUp, syscall.SIGHUP)
	version, flaw := identity(os.Args[0])
	switch flaw {
	case "exits":
		os.Exit(1)
	case "hangs":
		signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
		select {}
	}
	var config update.Config
	if err := json.Unmarshal([]byte(os.Getenv(configVariable)), &config); err != nil {
		return err
	}
	config.Version = version
	http.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if flaw == "unready" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(health{version, os.Getpid()})
	})
	http.HandleFunc("POST /update", func(w http.ResponseWriter, _ *http.Request) {
		if _, err := update.Start(config); err != nil {
			fmt.Fprint(w, fault.Code(err), ": ", err)
		}
	})
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{}
	go server.Serve(listener) //nolint:errcheck // It ends with the process.
	if flaw == "ignores-hup" {
		select {}
	}
	<-hangUp
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(ctx)
	return syscall.Exec(os.Args[0], os.Args, os.Environ())
}
