package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// noticeFields mark a service message: Telegram's own report of an event, which nobody wrote to the bot.
var noticeFields = []string{
	"new_chat_members", "left_chat_member", "chat_owner_left", "chat_owner_changed", "new_chat_title", "new_chat_photo",
	"delete_chat_photo", "group_chat_created", "supergroup_chat_created", "channel_chat_created", "chat_background_set",
	"message_auto_delete_timer_changed", "migrate_to_chat_id", "migrate_from_chat_id", "pinned_message", "boost_added",
	"successful_payment", "refunded_payment", "gift", "unique_gift", "gift_upgrade_sent", "giveaway_created", "giveaway_completed",
	"direct_message_price_changed", "paid_message_price_changed", "proximity_alert_triggered", "managed_bot_created",
	"checklist_tasks_done", "checklist_tasks_added", "poll_option_added", "poll_option_deleted",
	"forum_topic_created", "forum_topic_edited", "forum_topic_closed", "forum_topic_reopened",
	"general_forum_topic_hidden", "general_forum_topic_unhidden",
	"suggested_post_approved", "suggested_post_approval_failed", "suggested_post_declined", "suggested_post_paid", "suggested_post_refunded",
	"video_chat_scheduled", "video_chat_started", "video_chat_ended", "video_chat_participants_invited",
	// These answer a login, a form or a button that this connector never offers.
	"users_shared", "chat_shared", "connected_website", "write_access_allowed", "passport_data", "web_app_data",
}

// envelopeFields say who sent a message, where and how. They have no content.
var envelopeFields = []string{
	"message_id", "date", "edit_date", "chat", "message_thread_id", "is_topic_message", "direct_messages_topic",
	"from", "sender_chat", "sender_boost_count", "sender_business_bot", "sender_tag", "author_signature", "via_bot",
	"business_connection_id", "guest_query_id", "guest_bot_caller_user", "guest_bot_caller_chat",
	"is_automatic_forward", "is_from_offline", "is_paid_post", "paid_star_count", "has_protected_content",
	"effect_id", "show_caption_above_media", "has_media_spoiler",
}

// companionFields are read, and can come with any kind of message.
var companionFields = []string{
	"text", "caption", "caption_entities", "media_group_id", "forward_origin", "reply_markup",
	"reply_to_message", "external_reply", "quote", "reply_to_story", "reply_to_checklist_task_id", "reply_to_poll_option_id",
	// Telegram still sends these beside forward_origin.
	"forward_date", "forward_from", "forward_from_chat", "forward_from_message_id", "forward_sender_name", "forward_signature",
}

// unknownKind names a message that has no content that the connector can read. It decodes the update again, so that
// other messages need not pay for a map.
func unknownKind(rawUpdate []byte) (name string, isNotice bool) {
	var u struct {
		Message map[string]json.RawMessage `json:"message"`
		Edit    map[string]json.RawMessage `json:"edited_message"`
	}
	_ = json.Unmarshal(rawUpdate, &u) // it has been decoded once
	if u.Message == nil {
		u.Message = u.Edit
	}
	name = "a kind of message that Telegram does not show to bots"
	for _, field := range slices.Sorted(maps.Keys(u.Message)) {
		if slices.Contains(noticeFields, field) {
			return "", true
		}
		if !slices.Contains(envelopeFields, field) && !slices.Contains(companionFields, field) {
			name = fmt.Sprintf("a message of the kind %q", field)
		}
	}
	return name, false
}
