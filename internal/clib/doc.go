// Package clib loads C libraries without cgo, and sets the variables that they read from the environment.
package clib
