package manifest

// DevSuffix ends the version of a build whose every call goes to the connection's log.
const DevSuffix = "+dev"
