// Package environ sets the variables that drivers read, without changing the environment of Go code or of child processes.
package environ
