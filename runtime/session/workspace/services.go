package workspace

// ServiceTopic is notified with a chat's id when the state of its VPN or Drive sync changes.
const ServiceTopic = "services"
