package main

import (
	"encoding/json"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/standalone"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// callInput has the op and its arguments. Each flag sets one key of the arguments.
type callInput struct {
	Op    string   `arg:"" optional:"" help:"webhook, open, render, send, tools, invoke, or another op of the ABI."`
	Args  []string `arg:"" optional:"" sep:"none" help:"The op's arguments as a JSON object. For invoke: the operation's name, and then its arguments."`
	Input string   `placeholder:"FILE" help:"Read the op and its arguments from a file, or - for standard input: JSON with op and args, or a CBOR envelope."`

	Body     string   `group:"webhook" xor:"body" placeholder:"TEXT" help:"The request's body."`
	BodyFile string   `group:"webhook" xor:"body" placeholder:"FILE" help:"Read the body from a file, or - for standard input."`
	Header   []string `group:"webhook" short:"H" sep:"none" placeholder:"NAME:VALUE" help:"A header. Repeatable."`

	Text         string `group:"render and send" placeholder:"MARKDOWN" help:"The message. For send, it is rendered first."`
	Conversation string `group:"render and send" placeholder:"ID" help:"Its conversation. The default is test."`
}

func (c callInput) input() (standalone.Input, error) {
	args, err := c.flagArgs()
	switch {
	case err != nil:
		return standalone.Input{}, err
	case (c.Input == "") == (c.Op == ""), c.Input != "" && len(args) > 0:
		return standalone.Input{}, fault.Request("", "give either an op with its arguments, such as `webhook --body Hello`, or --input")
	case c.Input != "":
		data, err := readInput(c.Input)
		if err != nil {
			return standalone.Input{}, err
		}
		return standalone.ParseInput(data)
	}

	op, rest := abi.Op(c.Op), c.Args
	if op == abi.OpInvoke {
		if len(rest) == 0 {
			return standalone.Input{}, fault.Request("name", "invoke needs the name of an operation; the op tools lists them")
		}
		if args["name"], rest = rest[0], rest[1:]; len(rest) > 0 {
			args["arguments"], rest = rest[0], rest[1:]
		}
	} else if len(rest) > 0 {
		// This reports a mistake in them as it was typed.
		if _, err := standalone.NewInput(op, []byte(rest[0])); err != nil {
			return standalone.Input{}, err
		}
		var given map[string]json.RawMessage
		_ = json.Unmarshal([]byte(rest[0]), &given) // It is an object, or empty.
		for key, value := range given {
			if args[key] != nil {
				return standalone.Input{}, fault.Request(key, "%q is given both in the JSON and by a flag", key)
			}
			args[key] = value
		}
		rest = rest[1:]
	}
	if len(rest) > 0 {
		return standalone.Input{}, fault.Request("", "%.40q is one argument too many; put the JSON in single quotes", rest[0])
	}
	encoded, err := json.Marshal(args)
	if err != nil {
		return standalone.Input{}, err
	}
	return standalone.NewInput(op, encoded)
}

func (c callInput) flagArgs() (fields, error) {
	args := fields{}
	for key, value := range map[string]string{"text": c.Text, "conversation_id": c.Conversation} {
		if value != "" {
			args[key] = value
		}
	}
	if c.Body != "" {
		args["body"] = standalone.BytesValue([]byte(c.Body))
	} else if c.BodyFile != "" {
		body, err := readInput(c.BodyFile)
		if err != nil {
			return nil, err
		}
		args["body"] = standalone.BytesValue(body)
	}
	headers := map[string]string{}
	for _, header := range c.Header {
		name, value, found := strings.Cut(header, ":")
		if !found {
			return nil, fault.Request("headers", `--header must be such as "Content-Type: application/json"`)
		}
		name, value = strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(value)
		if earlier, repeated := headers[name]; repeated {
			value = earlier + ", " + value
		}
		headers[name], args["headers"] = value, headers
	}
	return args, nil
}
