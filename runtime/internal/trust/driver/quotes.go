package driver

import "github.com/bulkhead-host/bulkhead/abi"

// Limits on what a message has besides its own text and files.
const (
	maxQuotes     = 32
	maxQuoteBytes = 64 << 10
	maxOmitted    = 32
)

// limitQuotes cuts a message's quotes and omissions to their limits. A person chooses their size, so too many of them
// must not fail the call.
func limitQuotes(m *abi.Message) {
	m.ForwardedFrom = truncate(m.ForwardedFrom, maxName)
	if len(m.Omitted) > maxOmitted {
		m.Omitted = append(m.Omitted[:maxOmitted], "more things")
	}
	for i, what := range m.Omitted {
		m.Omitted[i] = truncate(what, maxName)
	}
	cut, room := len(m.Quotes) > maxQuotes, maxQuoteBytes
	m.Quotes = m.Quotes[:min(len(m.Quotes), maxQuotes)]
	for i := range m.Quotes {
		quote := &m.Quotes[i]
		cut = cut || len(quote.Text) > room
		quote.Text, quote.SenderName = truncate(quote.Text, room), truncate(quote.SenderName, maxName)
		room = max(room-len(quote.Text), 0)
	}
	if cut {
		m.Omitted = append(m.Omitted, "the rest of the quoted text, which is too long")
	}
}
