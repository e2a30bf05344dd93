package messages

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// maxPageBytes ends a page early, after the message whose text crosses this limit.
const maxPageBytes = 8 << 20

// Message is a received message.
type Message struct {
	ID int64 `db:"id" json:"id,string"`
	// Connection is the connection's id, or the pinned name of a former one. ConnectionRef is always pinned.
	Connection       string    `db:"connection" json:"connection"`
	ConnectionRef    string    `db:"connection_ref" json:"connection_ref"`
	FormerConnection bool      `db:"former" json:"former_connection"`
	ConnectionKey    int64     `db:"connection_key" json:"-"`
	MessageID        string    `db:"message_id" json:"message_id"`
	ConversationID   string    `db:"conversation_id" json:"conversation_id"`
	SenderID         string    `db:"sender_id" json:"sender_id"`
	Text             string    `db:"text" json:"text"`
	ReceivedAt       time.Time `db:"received_at" json:"received_at"`
	Details          `db:"-"`
}

// Details holds the message's fields that have no column of their own.
type Details struct {
	ConversationName string           `json:"conversation_name,omitempty"`
	SenderName       string           `json:"sender_name,omitempty"`
	SenderUsername   string           `json:"sender_username,omitempty"`
	SenderVerified   bool             `json:"sender_verified"`
	Addressed        bool             `json:"addressed"`
	Private          bool             `json:"private"`
	ThreadID         string           `json:"thread_id,omitempty"`
	ReplyTo          string           `json:"reply_to,omitempty"`
	SentAt           *time.Time       `json:"sent_at,omitempty"`
	Attachments      []abi.Attachment `json:"attachments,omitempty"`
	Command          *abi.Command     `json:"command,omitempty"`
	Approval         *abi.Approval    `json:"approval,omitempty"`
	Quotes           []abi.Quote      `json:"quotes,omitempty"`
	ForwardedFrom    string           `json:"forwarded_from,omitempty"`
	Album            string           `json:"album,omitempty"`
	Omitted          []string         `json:"omitted,omitempty"`
}

func detailsOf(m abi.Message) Details {
	d := Details{
		ConversationName: m.ConversationName, SenderName: m.SenderName, SenderUsername: m.SenderUsername,
		SenderVerified: m.SenderVerified == nil || *m.SenderVerified, Addressed: m.Addressed == nil || *m.Addressed,
		Private: m.Private, ThreadID: m.ThreadID, ReplyTo: m.ReplyTo, Attachments: m.Attachments, Command: m.Command, Approval: m.Approval,
		Quotes: m.Quotes, ForwardedFrom: m.ForwardedFrom, Album: m.Album, Omitted: m.Omitted,
	}
	// A time.Time after the year 9999 cannot be encoded as JSON.
	if sent := time.UnixMilli(m.SentAt).UTC(); m.SentAt > 0 && sent.Year() <= 9999 {
		d.SentAt = &sent
	}
	return d.asText()
}

// asText replaces NUL and invalid UTF-8 in what a platform sent. JSON can hold them, but the text columns that
// these fields go on to cannot. An attachment's ref stays as it is, since only its connector reads it.
func (d Details) asText() Details {
	fields := []*string{&d.ConversationName, &d.SenderName, &d.SenderUsername, &d.ThreadID, &d.ReplyTo, &d.ForwardedFrom, &d.Album}
	d.Attachments, d.Quotes, d.Omitted = slices.Clone(d.Attachments), slices.Clone(d.Quotes), slices.Clone(d.Omitted)
	for i := range d.Quotes {
		fields = append(fields, &d.Quotes[i].Text, &d.Quotes[i].SenderName)
	}
	for i := range d.Omitted {
		fields = append(fields, &d.Omitted[i])
	}
	for i := range d.Attachments {
		fields = append(fields, &d.Attachments[i].Name, &d.Attachments[i].MediaType)
	}
	if d.Command != nil {
		d.Command = new(*d.Command)
		fields = append(fields, &d.Command.Name, &d.Command.Arguments)
	}
	if d.Approval != nil {
		d.Approval = new(*d.Approval)
		fields = append(fields, &d.Approval.Handle)
	}
	for _, field := range fields {
		*field = postgres.Text(*field)
	}
	return d
}

// connectionColumns selects the names of the connection that a row of the table belongs to.
func connectionColumns(table string) string {
	return catalog.NameSQL(table) + ` AS connection, connection || '~' || connection_key AS connection_ref,
		` + catalog.NameSQL(table) + ` <> connection AS former, connection_key`
}

var messageConnectionSQL = catalog.NameSQL("inbox")

// selectMessages reads the inbox rows that the SQL clauses select, up to maxPageBytes.
func selectMessages(ctx context.Context, q sqlx.QueryerContext, clauses string, args ...any) ([]Message, error) {
	var rows []struct {
		Message
		Stored postgres.JSON[Details] `db:"details"`
	}
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT id, `+connectionColumns("sized")+`, message_id, conversation_id, sender_id, text, details, received_at
		FROM (SELECT *, sum(octet_length(text)) OVER (ORDER BY id) - octet_length(text) AS bytes_before FROM (SELECT * FROM inbox `+clauses+`) picked) sized
		WHERE bytes_before < `+strconv.Itoa(maxPageBytes)+` ORDER BY id`, args...)
	list := make([]Message, len(rows))
	for i, row := range rows {
		list[i] = row.Message
		list[i].Details = row.Stored.V.asText() // An older version stored them as they came.
	}
	return list, err
}

// Page is a page of received messages, oldest first. Next is set even on the last page, for polling.
type Page struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next"`
}

// List returns the messages after a cursor, of one connection or of all in the caller's
// scope. If there are none, it waits for some until wait is closed.
func (in *Inbox) List(ctx context.Context, by access.Caller, connection string, r page.Request, wait <-chan struct{}) (Page, error) {
	after, err := r.Ascending()
	if err != nil {
		return Page{}, err
	}
	stored, cancel := in.db.Watch(InboxTopic)
	defer cancel()
	for {
		list, err := in.listAfter(ctx, by, connection, after, r.Limit)
		if err != nil {
			return Page{}, err
		}
		if len(list) > 0 {
			return Page{Messages: list, Next: strconv.FormatInt(list[len(list)-1].ID, 10)}, nil
		}
		select {
		case <-stored:
		case <-wait:
			return Page{Messages: list, Next: strconv.FormatInt(after, 10)}, nil
		}
	}
}

func (in *Inbox) listAfter(ctx context.Context, by access.Caller, connection string, after int64, limit int) ([]Message, error) {
	clauses, args := `WHERE id > $1 AND `+access.InScopeSQL(messageConnectionSQL, 3), []any{after, limit, by.Scope.Connections}
	if connection != "" {
		ref, err := catalog.Find(ctx, in.db, access.Host, connection)
		if err != nil {
			return nil, err
		}
		clauses, args = clauses+` AND connection = $4 AND connection_key = $5`, append(args, ref.ID, ref.Key)
	}
	list, err := selectMessages(ctx, in.db, clauses+` ORDER BY id LIMIT $2`, args...)
	if err != nil || len(list) == 0 {
		return list, err
	}
	mask, err := newMasker(ctx, in.catalog)
	if err != nil {
		return nil, err
	}
	for i := range list {
		mask.message(&list[i])
	}
	return list, nil
}

// Get returns one received message in the caller's scope, with its conversation's present name and saved secrets masked.
func (in *Inbox) Get(ctx context.Context, by access.Caller, id int64) (Message, error) {
	mask, err := newMasker(ctx, in.catalog)
	if err != nil {
		return Message{}, err
	}
	m, err := Get(ctx, in.db, by, id)
	if err != nil {
		return m, err
	}
	err = postgres.IfNoRows(in.db.GetContext(ctx, &m.ConversationName, `SELECT `+ConversationNameSQL("inbox")+` FROM inbox WHERE id = $1`, id), fault.NoSuch("message"))
	mask.message(&m)
	return m, err
}

// GetMany returns the listed messages, oldest first, up to maxPageBytes. It checks no scope, and masks nothing.
func GetMany(ctx context.Context, q sqlx.QueryerContext, ids []int64) ([]Message, error) {
	return selectMessages(ctx, q, `WHERE id = ANY($1)`, pq.Array(ids))
}

// Get returns one received message in the caller's scope, as it is stored. What an operator reads comes from Inbox.Get.
func Get(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id int64) (Message, error) {
	list, err := selectMessages(ctx, q, `WHERE id = $1 AND `+access.InScopeSQL(messageConnectionSQL, 2), id, by.Scope.Connections)
	return postgres.First(list, err, fault.NoSuch("message"))
}
