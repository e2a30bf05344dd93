package supervisor

// Enabled reports whether this replica knows of an enabled connection with the id. It does not read the catalog.
func (s *Supervisor) Enabled(id string) bool {
	r := s.find(id)
	return r != nil && r.fingerprint.Enabled
}
