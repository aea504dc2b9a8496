// Package chaos runs the product on seeded random jobs, histories and faults, and has an
// oracle judge the truth, the harm and the use of each command. It imports nothing of the
// product, so that the two cannot share a mistake: what ran, where and with which data
// comes from a journal that the tasks write themselves.
package chaos
