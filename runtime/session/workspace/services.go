package workspace

import "github.com/bulkhead-host/bulkhead/runtime/internal/store/event"

// ServiceTopic is notified with a chat's id when the state of its VPN or Drive sync changes.
const ServiceTopic = string(event.Service)
