// Package messages holds what the cluster's clients and grains send each other.
package messages

//go:generate protoc --go_out=. --go_opt=paths=source_relative messages.proto
