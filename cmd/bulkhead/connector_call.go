package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/standalone"
	"github.com/bulkhead-host/bulkhead/runtime/host"
)

type callCommand struct {
	Module string `arg:"" type:"path" help:"A packed module, or a Go connector's folder."`
	callInput
	callSettings
	Subject      string `group:"invoke" default:"connector-call" help:"Who calls the operation."`
	Tenant       string `group:"invoke" help:"The caller's tenant."`
	SubjectField string `group:"invoke" placeholder:"NAME" help:"Parameter or body field in which the subject is put."`
	printer
}

func (callCommand) Help() string {
	return "The module runs in the real sandbox, under its manifest. Its requests really leave, with the secrets that you give " +
		"and with no approval, unless you add --offline. Its effects are shown, and not carried out. " +
		"A secret is read from --settings, or from BULKHEAD_SECRET_ and its name in capitals.\n\n" + examples(
		`bulkhead connector call . webhook --body '{"text": "Hello"}'`,
		`bulkhead connector call . send --text Hello --conversation 42 --settings test.json`,
		`bulkhead connector call stock.wasm invoke searchItems '{"name": "bolt"}' --config api_base=https://stock.example.com`,
		`bulkhead connector call hello.wasm --input crash.cbor --offline`)
}

func (c callCommand) Run(ctx context.Context) error {
	// Mistakes in the input are reported before time is spent on a build.
	input, err := c.input()
	if err != nil {
		return err
	}
	wasm, err := readOrBuild(ctx, c.Module)
	if err != nil {
		return err
	}
	module, err := loadModule(ctx, wasm)
	if err != nil {
		return err
	}
	defer module.Close()
	settings, err := c.settings(module)
	if err != nil {
		return err
	}
	report, err := module.Call(ctx, settings, input, standalone.Caller{Subject: c.Subject, Tenant: c.Tenant, SubjectField: c.SubjectField})
	if report == nil {
		return err
	}
	switch kind, name, _ := strings.Cut(report.Missing, "."); kind {
	case "secrets":
		report.Notes = append(report.Notes, fmt.Sprintf("the call ran without the required secret %q; to give it, set %s", name, secretVariable(name)))
	case "config":
		report.Notes = append(report.Notes, fmt.Sprintf("the call ran without the required setting %q; to give it, add --config %s=VALUE", name, name))
	}
	if address := report.RefusedAddress; address != "" {
		report.Notes = append(report.Notes, "to let the module reach "+address+", add --allow-private "+address)
	}
	if err != nil {
		return c.fail(err, report, func() { printReport(report) })
	}
	return c.print(report, func() { printReport(report) })
}

func readOrBuild(ctx context.Context, path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return pack.Build(ctx, path)
	}
	return os.ReadFile(path)
}

// loadModule compiles a module for a command that runs it with no host. The machine code is kept for the next time.
func loadModule(ctx context.Context, wasm []byte) (*standalone.Module, error) {
	compile, err := host.CompileCommand()
	if err != nil {
		return nil, err
	}
	cache := os.Getenv("BULKHEAD_CACHE")
	if dir, err := os.UserCacheDir(); cache == "" && err == nil {
		cache = filepath.Join(dir, "bulkhead")
	}
	// Without a folder that can be made, as in some containers, the sandbox uses a temporary one.
	if cache != "" {
		if cache = filepath.Join(cache, "machine-code"); os.MkdirAll(cache, 0o700) != nil {
			cache = ""
		}
	}
	return standalone.Load(ctx, wasm, cache, compile)
}

func printReport(r *standalone.Report) {
	var effects, requests, log []string
	for _, effect := range r.Effects {
		effects = append(effects, string(effect.Op)+" "+jsonText(effect.Args, ""))
	}
	for _, request := range r.Requests {
		fate := fmt.Sprint("sent, and answered ", request.Status)
		if !request.Left {
			fate = "not sent: " + request.Error
		} else if request.Error != "" {
			fate = "sent, and failed: " + request.Error
		}
		requests = append(requests, jsonText(request.Request, ""), "  "+fate)
	}
	for _, line := range r.Log {
		log = append(log, strings.Split(fmt.Sprintf("%-5s %s", line.Level, line.Text), "\n")...)
	}
	fmt.Println(strings.TrimSuffix("Called "+string(r.Op)+": "+r.Outcome, ": "))
	if r.Result != nil {
		printList("Result", strings.Split(jsonText(r.Result, "  "), "\n"))
	}
	printList("Effects, which were not carried out", effects)
	printList("Requests", requests)
	printList("Log", log)
	printList("Notes", r.Notes)
	if len(requests) == 0 {
		fmt.Println("\nIt made no request.")
	}
}
