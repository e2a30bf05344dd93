package main

// The parts of the Bot API's types that the connector reads.

type update struct {
	ID       int64     `json:"update_id"`
	Message  *message  `json:"message"`
	Edit     *message  `json:"edited_message"`
	Callback *callback `json:"callback_query"`
}

type callback struct {
	ID      string   `json:"id"`
	From    user     `json:"from"`
	Message *message `json:"message"`
	Data    string   `json:"data"`
}

type message struct {
	ID           int64     `json:"message_id"`
	Date         int64     `json:"date"`
	EditDate     int64     `json:"edit_date"`
	Chat         chat      `json:"chat"`
	From         *user     `json:"from"`
	SenderChat   *chat     `json:"sender_chat"`
	ThreadID     int64     `json:"message_thread_id"`
	InTopic      bool      `json:"is_topic_message"`
	TopicCreated *struct{} `json:"forum_topic_created"`
	Origin       *origin   `json:"forward_origin"`
	Album        string    `json:"media_group_id"`
	MigrateTo    int64     `json:"migrate_to_chat_id"`
	MigrateFrom  int64     `json:"migrate_from_chat_id"`
	DirectTopic  struct {
		ID int64 `json:"topic_id"`
	} `json:"direct_messages_topic"`
	// ChannelPost marks the copy of a post in the channel's discussion group.
	ChannelPost bool `json:"is_automatic_forward"`

	ReplyTo       *message       `json:"reply_to_message"`
	ExternalReply *externalReply `json:"external_reply"`
	Quote         *content       `json:"quote"`
	ReplyToStory  *struct{}      `json:"reply_to_story"`
	ReplyToTask   int64          `json:"reply_to_checklist_task_id"`
	ReplyToOption string         `json:"reply_to_poll_option_id"`

	content
}

// externalReply is a replied-to message of another chat or topic. Its text is in the reply's quote.
type externalReply struct {
	Origin origin `json:"origin"`
	content
}

// content is what a message shows.
type content struct {
	Text            string   `json:"text"`
	Entities        []entity `json:"entities"`
	Caption         string   `json:"caption"`
	CaptionEntities []entity `json:"caption_entities"`
	Preview         *link    `json:"link_preview_options"`
	Rich            *block   `json:"rich_message"`
	Keyboard        *struct {
		Rows [][]link `json:"inline_keyboard"`
	} `json:"reply_markup"`

	media
	Paid *struct {
		Items []media `json:"paid_media"`
	} `json:"paid_media"`

	Contact   *contact   `json:"contact"`
	Poll      *survey    `json:"poll"`
	Checklist *checklist `json:"checklist"`
	Dice      *dice      `json:"dice"`
	Game      *card      `json:"game"`
	Invoice   *card      `json:"invoice"`
	Story     *struct{}  `json:"story"`
	Giveaway  *struct{}  `json:"giveaway"`
	Winners   *struct{}  `json:"giveaway_winners"`
	Suggested *struct{}  `json:"suggested_post_info"`
}

// media has the fields that a message shares with paid media, a poll's media and the blocks of a rich message.
type media struct {
	Photo     []file    `json:"photo"`
	LivePhoto *file     `json:"live_photo"`
	Document  *file     `json:"document"`
	Audio     *file     `json:"audio"`
	Voice     *file     `json:"voice"`
	VoiceNote *file     `json:"voice_note"`
	Video     *file     `json:"video"`
	VideoNote *file     `json:"video_note"`
	Animation *file     `json:"animation"`
	Sticker   *file     `json:"sticker"`
	Location  *location `json:"location"`
	Venue     *venue    `json:"venue"`
	Link      *link     `json:"link"`
}

type file struct {
	ID        string `json:"file_id"`
	Name      string `json:"file_name"`
	MediaType string `json:"mime_type"`
	Size      int64  `json:"file_size"`

	// Of a sticker.
	Emoji      string `json:"emoji"`
	IsAnimated bool   `json:"is_animated"`
	IsVideo    bool   `json:"is_video"`
	// Of music.
	Performer string `json:"performer"`
	Title     string `json:"title"`
	// Of a live photo.
	Photo []file `json:"photo"`
}

type user struct {
	ID        int64  `json:"id"`
	FirstName string `json:"first_name"`
	LastName  string `json:"last_name"`
	Username  string `json:"username"`
}

type chat struct {
	user
	Type  string `json:"type"`
	Title string `json:"title"`
}

// origin is the author of a forwarded message. One of the first four fields is set.
type origin struct {
	User       user   `json:"sender_user"`
	HiddenUser string `json:"sender_user_name"`
	Group      chat   `json:"sender_chat"`
	Channel    chat   `json:"chat"`
	Signature  string `json:"author_signature"`
}

// entity marks a range of text, counted in UTF-16 units.
type entity struct {
	Type     string `json:"type"`
	Offset   int    `json:"offset"`
	Length   int    `json:"length"`
	User     user   `json:"user"`
	URL      string `json:"url"`
	Language string `json:"language"`
	Time     int64  `json:"unix_time"`
}

// link is a button, or the address of a preview.
type link struct {
	Text string `json:"text"`
	URL  string `json:"url"`
}

type location struct {
	Latitude   float64 `json:"latitude"`
	Longitude  float64 `json:"longitude"`
	LivePeriod int64   `json:"live_period"`
}

type venue struct {
	Location location `json:"location"`
	Title    string   `json:"title"`
	Address  string   `json:"address"`
}

type contact struct {
	user
	Phone string `json:"phone_number"`
	VCard string `json:"vcard"`
}

// survey is the Bot API's Poll.
type survey struct {
	Question            string   `json:"question"`
	Description         string   `json:"description"`
	DescriptionEntities []entity `json:"description_entities"`
	Media               media    `json:"media"`
	Options             []struct {
		ID    string `json:"persistent_id"`
		Text  string `json:"text"`
		Votes int64  `json:"voter_count"`
		Media media  `json:"media"`
	} `json:"options"`
	Correct             []int    `json:"correct_option_ids"`
	Explanation         string   `json:"explanation"`
	ExplanationEntities []entity `json:"explanation_entities"`
	ExplanationMedia    media    `json:"explanation_media"`
}

type checklist struct {
	Title string `json:"title"`
	Tasks []struct {
		ID       int64    `json:"id"`
		Text     string   `json:"text"`
		Entities []entity `json:"text_entities"`
		DoneAt   int64    `json:"completion_date"`
	} `json:"tasks"`
}

type dice struct {
	Emoji string `json:"emoji"`
	Value int64  `json:"value"`
}

// card is a game or an invoice.
type card struct {
	Title       string `json:"title"`
	Description string `json:"description"`
	Text        string `json:"text"`
	Currency    string `json:"currency"`
	Amount      int64  `json:"total_amount"`
}
