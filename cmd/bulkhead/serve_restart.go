package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"
)

// checkProcess reports why the binary at self could not serve with this process's flags.
func (c serveCommand) checkProcess(ctx context.Context, self string) error {
	if _, err := c.tlsConfig(); err != nil {
		return err
	}
	// Every version parses its flags before it acts on --help, and then starts nothing.
	trial := exec.CommandContext(ctx, self, slices.Concat(os.Args[1:], []string{"--help"})...)
	var complaint bytes.Buffer
	trial.Stderr, trial.WaitDelay = &complaint, time.Second
	if help, err := trial.Output(); err != nil {
		return fmt.Errorf("the binary %s does not run with this host's flags: %w %.300s", self, err, bytes.TrimSpace(complaint.Bytes()))
	} else if !bytes.Contains(help, []byte("bulkhead serve")) {
		return fmt.Errorf("the binary %s is not Bulkhead", self)
	}
	return nil
}

// tlsConfig reads the certificate and its key. Without them it returns an empty configuration.
func (c serveCommand) tlsConfig() (*tls.Config, error) {
	if c.TLSCert == "" {
		return &tls.Config{}, nil
	}
	certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, nil
}
