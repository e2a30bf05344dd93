package driver

// LastError returns why the last attempt failed, or "" if the connection has been running since.
func (d *Driver) LastError() string {
	report, _ := d.status.current()
	return report.Error
}
