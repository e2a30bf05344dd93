package driver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// outcome classifies a call first by what the host saw of its requests, and only then by the guest's result or error.
func (in *invocation) outcome(result abi.ToolResult, err error) Invoked {
	writes := slices.DeleteFunc(slices.Clone(in.sent), func(s SentRequest) bool { return !s.Writes })
	switch abiErr, _ := asABIError(err); {
	case len(writes) > 0:
		return in.outcomeOfWrites(writes, result, err)
	case abiErr.Code == abi.CodeInvalid:
		return Invoked{Outcome: Refused, Text: abiErr.Message}
	case in.operation.Writes:
		return in.outcomeWithoutWrite(result, err)
	}
	return in.outcomeOfReads(result, err)
}

func (in *invocation) outcomeOfWrites(writes []SentRequest, result abi.ToolResult, err error) Invoked {
	abiErr, _ := asABIError(err)
	last, lastWrite := in.sent[len(in.sent)-1], writes[len(writes)-1]
	accepted := len(slices.DeleteFunc(slices.Clone(writes), SentRequest.turnedDown))
	complete := accepted == len(writes) && len(in.unmade()) == 0
	// The guest's reply is about the last write's answer if it has asked for nothing since.
	aboutWrite := last.Writes && in.stopped == nil
	switch {
	case lastWrite.unanswered() && len(in.sent) == 1 && len(in.steps) == 1:
		return Invoked{Outcome: Uncertain, Text: uncertainText(lastWrite.Status)}
	case lastWrite.unanswered():
		return in.uncertain(uncertainText(lastWrite.Status))
	case abiErr.Code == abi.CodeUncertain:
		return in.uncertain(in.cause(err))
	case accepted == 0 && err != nil:
		return Invoked{Outcome: Rejected, Text: answeredText(lastWrite.Status)}
	case accepted == 0 && result.Rejected:
		return Invoked{Outcome: Rejected, Text: result.Text}
	case accepted == 0 && (len(in.steps) > 1 || lastWrite.notConsidered()):
		return Invoked{Outcome: Rejected, Text: result.Text + in.shortfall(writes)}
	case accepted == 0:
		// Only the connector knows whether, say, a 404 to its DELETE is what the caller wanted.
		return Invoked{Outcome: Executed, Text: result.Text + in.shortfall(writes)}
	case err != nil && complete && aboutWrite && last.tooLarge:
		return Invoked{Outcome: Executed, Text: tooLargeText(last.Status)}
	case err == nil && result.Rejected && complete && accepted == 1 && aboutWrite:
		// Some systems refuse in the body of a 200.
		return Invoked{Outcome: Rejected, Text: result.Text}
	case err != nil || result.Rejected:
		return in.uncertain(in.cause(err))
	case lastWrite.turnedDown():
		return in.uncertain(rejectedText(lastWrite.Status))
	case in.stoppedWrite != nil && !complete:
		return in.uncertain(in.stoppedWrite.cause)
	}
	return Invoked{Outcome: Executed, Text: result.Text + in.shortfall(writes)}
}

// outcomeWithoutWrite is for an operation that writes, and did not. It is never Executed.
func (in *invocation) outcomeWithoutWrite(result abi.ToolResult, err error) Invoked {
	switch {
	case len(in.sent) == 0:
		return Invoked{Outcome: Unsent, Text: unsentText}
	case err != nil || in.stoppedWrite != nil:
		return Invoked{Outcome: Unsent, Text: "The write was not sent to the business system. " + cmp.Or(in.stoppedWrite, &stoppedRequest{cause: in.cause(err)}).cause}
	case result.Rejected:
		return Invoked{Outcome: Rejected, Text: result.Text}
	}
	return Invoked{Outcome: Unsent, Text: strings.TrimSpace("The write was not sent to the business system, so nothing has changed.\n\n" + result.Text)}
}

func (in *invocation) outcomeOfReads(result abi.ToolResult, err error) Invoked {
	declared := slices.ContainsFunc(in.sent, func(s SentRequest) bool { return s.Declared != "" })
	if len(in.sent) == 0 && err != nil || !declared && in.stopped != nil {
		return Invoked{Outcome: Unsent, Text: unsentText}
	}
	if err != nil {
		abiErr, _ := asABIError(err)
		last := in.sent[len(in.sent)-1]
		answered := in.stopped == nil && abiErr.Code != abi.CodeUncertain && !last.unanswered()
		if answered && last.Status >= 300 {
			return Invoked{Outcome: Rejected, Text: answeredText(last.Status)}
		} else if answered && last.tooLarge {
			return Invoked{Outcome: Executed, Text: tooLargeText(last.Status)}
		}
		return Invoked{Outcome: Uncertain, Text: in.cause(err)}
	}
	for _, s := range slices.Backward(in.sent) {
		if s.Declared != "" && s.unanswered() {
			return Invoked{Outcome: Uncertain, Text: uncertainText(s.Status)}
		} else if s.Declared != "" {
			break
		}
	}
	if result.Rejected {
		return Invoked{Outcome: Rejected, Text: result.Text}
	}
	if in.stoppedWrite != nil {
		result.Text += hostsNote("not every request was made. " + in.stoppedWrite.cause)
	}
	return Invoked{Outcome: Executed, Text: result.Text}
}

// cause says in the host's own words why a call failed after it had sent a request.
func (in *invocation) cause(err error) string {
	abiErr, fromGuest := asABIError(err)
	switch last := in.sent[len(in.sent)-1]; {
	case in.stopped != nil:
		return in.stopped.cause
	case last.unanswered():
		return uncertainText(last.Status)
	case last.turnedDown():
		return rejectedText(last.Status)
	case last.tooLarge:
		return tooLargeText(last.Status)
	case abiErr.Code == abi.CodeUncertain:
		return uncertainText(last.Status)
	case fromGuest:
		return fmt.Sprintf("The business system answered %d, and the connector then reported an error.", last.Status)
	case err != nil:
		return fmt.Sprintf("The business system answered %d, and the connector then crashed or was stopped.", last.Status)
	}
	return "The connector reported a rejection after a write had been accepted."
}

// maxListed is how many reads the text of an uncertain call lists. It lists every write.
const maxListed = 8

// uncertain adds the requests that left to a cause. It names them as they are declared, which reveals no argument.
func (in *invocation) uncertain(cause string) Invoked {
	var listed []string
	reads := 0
	for _, s := range in.sent {
		if !s.Writes {
			reads++
		}
		if s.Writes || reads <= maxListed {
			listed = append(listed, s.describe())
		}
	}
	if reads > maxListed {
		listed = append(listed, fmt.Sprintf("%d more reads", reads-maxListed))
	}
	text := cause + " Sent: " + strings.Join(listed, "; ") + "."
	if unmade := in.unmade(); len(unmade) > 0 {
		text += " Not sent: " + strings.Join(unmade, "; ") + "."
	}
	return Invoked{Outcome: Uncertain, Text: text}
}

// shortfall is the host's note under a success in which not every write was made.
func (in *invocation) shortfall(writes []SentRequest) string {
	var notes []string
	for _, s := range writes {
		if s.turnedDown() {
			notes = append(notes, "Rejected: "+s.describe()+".")
		}
	}
	if unmade := in.unmade(); len(unmade) > 0 {
		notes = append(notes, "Not sent: "+strings.Join(unmade, "; ")+".")
	}
	if in.stoppedWrite != nil {
		notes = append(notes, in.stoppedWrite.cause)
	}
	if len(notes) == 0 {
		return ""
	}
	return hostsNote("not every write was made. " + strings.Join(notes, " "))
}

func hostsNote(text string) string { return "\n\n[From the host: " + text + "]" }

// unmade lists the declared writes that did not leave.
func (in *invocation) unmade() (names []string) {
	for _, step := range in.steps {
		if step.once && !step.used {
			names = append(names, step.Method+" "+truncate(step.Path, maxRecordedPath))
		}
	}
	return names
}

func (s SentRequest) describe() string {
	name := s.Method + " " + cmp.Or(s.Declared, "of an undeclared path")
	if s.Status == 0 {
		return name + " (no answer)"
	}
	return fmt.Sprintf("%s (%d)", name, s.Status)
}

const unsentText = "The request was not sent to the business system; the connection's log has the cause."

func answeredText(status int) string { return fmt.Sprintf("The business system answered %d.", status) }

func rejectedText(status int) string {
	return fmt.Sprintf("The business system rejected a request with status %d.", status)
}

func tooLargeText(status int) string {
	return fmt.Sprintf("The business system answered %d, but the answer is too large to read.", status)
}

func uncertainText(status int) string {
	if status >= 500 {
		return fmt.Sprintf("The business system failed with status %d.", status)
	}
	return "The request left, and no whole answer came from the business system."
}
