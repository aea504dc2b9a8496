package testcluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"
)

type certificate struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

func (c *Cluster) writeCertificates() error {
	c.CACert, _ = c.certPaths("ca")
	c.ClientCert, c.ClientKey = c.certPaths("cli")
	ca, err := c.issue("ca", nil, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	if err != nil {
		return err
	}
	suffix := "." + c.config.Region + ".nomad"
	_, agentErr := c.issue("agent", ca, &x509.Certificate{
		DNSNames:    []string{"server" + suffix, "client" + suffix, "localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	_, cliErr := c.issue("cli", ca, &x509.Certificate{
		DNSNames:    []string{"cli" + suffix},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return errors.Join(agentErr, cliErr)
}

// issue writes a certificate and its key. Without an issuer it signs itself.
func (c *Cluster) issue(name string, issuer *certificate, template *x509.Certificate) (*certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(0, 1, 0)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	if issuer == nil {
		issuer = &certificate{template, key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPath, keyPath := c.certPaths(name)
	return &certificate{template, key}, errors.Join(
		os.WriteFile(certPath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644),
		os.WriteFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600),
	)
}
