// Package watch tells which paths below a directory have changed.
package watch
