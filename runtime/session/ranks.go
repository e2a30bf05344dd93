package session

import (
	"context"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Rank is a person's authority in one chat.
type Rank string

// The ranks. Each includes those before it.
const (
	Stranger    Rank = ""
	Participant Rank = "participant"
	Manager     Rank = "manager"
	Admin       Rank = "admin"
)

var ranks = []Rank{Stranger, Participant, Manager, Admin}

// AtLeast reports whether the rank includes another.
func (r Rank) AtLeast(needed Rank) bool { return slices.Index(ranks, r) >= slices.Index(ranks, needed) }

// Author is a person: an operator in the panel, or a sender in a conversation.
type Author struct {
	Operator string `json:"operator,omitempty"`
	// OperatorKey is the operator's access.Caller.Key, so that a later account of the same name is someone else.
	OperatorKey int64 `json:"operator_key,omitempty,string"`
	// ToChat is set if an operator who asked in a conversation chose to have the answer sent to it.
	ToChat bool `json:"to_chat,omitempty"`
	// Permissions are those of the operator's credential. A narrowed token has fewer than the operator's role.
	Permissions []access.Permission `json:"permissions,omitempty"`
	// Via is how the operator asked.
	Via access.Via `json:"via,omitzero"`

	SenderID string `json:"sender_id,omitempty"`
	Name     string `json:"name,omitempty"`
	Username string `json:"username,omitempty"`
	Verified bool   `json:"verified,omitempty"`
	Private  bool   `json:"private,omitempty"`
}

// OperatorAuthor returns an operator as an author.
func OperatorAuthor(by access.Caller) Author {
	return Author{Operator: by.Name, OperatorKey: by.Key, Permissions: by.Permissions, Via: by.Via, Name: by.Name}
}

// SenderAuthor returns the author of a received message.
func SenderAuthor(m messages.Message) Author {
	return Author{SenderID: m.SenderID, Name: m.SenderName, Username: m.SenderUsername, Verified: m.SenderVerified, Private: m.Private}
}

// Caller returns the author as a caller, for scope checks and the audit log. It has no permissions; AsOperator gives those.
func (a Author) Caller(chat Owner) access.Caller {
	if a.Operator != "" {
		operator := access.Operator(a.Operator, "").Through(a.Via)
		operator.Key = a.OperatorKey
		return operator
	}
	return access.Sender(chat.Connection, a.SenderID)
}

// AsOperator returns the author with the permissions that both their credential and their current role have. For a
// sender it returns the zero Caller.
func (s *Store) AsOperator(ctx context.Context, q sqlx.QueryerContext, a Author) (access.Caller, error) {
	if a.Operator == "" {
		return access.Caller{}, nil
	}
	current, err := s.operators.Current(ctx, q, a.Operator)
	if current.Key != a.OperatorKey {
		return a.Caller(Owner{}), err
	}
	return current.Narrow(a.Permissions).Through(a.Via), err
}

// RankOf returns a person's current rank in a chat.
func (s *Store) RankOf(ctx context.Context, q sqlx.QueryerContext, chat Chat, a Author) (Rank, error) {
	if a.Operator == "" {
		return s.senderRank(ctx, q, chat, a)
	}
	switch current, err := s.AsOperator(ctx, q, a); {
	case err != nil || !current.Can(access.SessionsWrite) && !current.Can(access.ApprovalsWrite):
		return Stranger, err
	case current.IsAdmin():
		return Admin, nil
	case chat.Operator == a.Operator && slices.Contains(chat.Managers, a.Operator):
		return Manager, nil
	}
	return Participant, nil
}

func (s *Store) senderRank(ctx context.Context, q sqlx.QueryerContext, chat Chat, a Author) (Rank, error) {
	connection, err := chat.Channel(ctx, q)
	if fault.Code(err) != "" {
		return Stranger, nil
	} else if err != nil {
		return Stranger, err
	}
	admitted, err := messages.Admits(ctx, q, connection.Key, connection.Admission.V,
		abi.Message{ConversationID: chat.ConversationID, SenderID: a.SenderID, SenderUsername: a.Username, Private: a.Private})
	if err != nil || !admitted || !connection.Enabled {
		return Stranger, err
	}
	// Anyone can claim an unverified id, so links and the list of managers do not apply to it.
	if !a.Verified {
		return Participant, nil
	}
	if connection.SenderLinks {
		if linked, err := s.linkedOperator(ctx, q, connection.Key, a.SenderID); err != nil {
			return Stranger, err
		} else if linked.IsAdmin() {
			return Admin, nil
		}
	}
	if connection.Lists(chat.Managers, a.SenderID) {
		return Manager, nil
	}
	return Participant, nil
}

// RunRank returns the current rank of a run's author. A wake-up runs unattended, so its rank is at most Participant.
func (s *Store) RunRank(ctx context.Context, q sqlx.QueryerContext, run *Run) (Rank, error) {
	chat, err := GetChat(ctx, q, run.ChatID)
	if err != nil {
		return Stranger, err
	}
	rank, err := s.RankOf(ctx, q, chat, run.Author)
	if run.Origin == Background && rank.AtLeast(Participant) {
		rank = Participant
	}
	return rank, err
}

// PasswordDigest returns a value that changes when an author's password does. It is nil for a sender.
func (s *Store) PasswordDigest(ctx context.Context, q sqlx.QueryerContext, a Author) ([]byte, error) {
	if a.Operator == "" {
		return nil, nil
	}
	return s.operators.PasswordDigest(ctx, q, a.Operator)
}
