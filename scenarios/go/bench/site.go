package main

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

type Site struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]string `json:"spec"`
	Status            struct {
		ServedBy string `json:"servedBy,omitempty"`
	} `json:"status"`
}

type SiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Site `json:"items"`
}

func (site *Site) copy() *Site {
	return &Site{site.TypeMeta, *site.ObjectMeta.DeepCopy(), maps.Clone(site.Spec), site.Status}
}

func (site *Site) DeepCopyObject() runtime.Object { return site.copy() }

func (list *SiteList) DeepCopyObject() runtime.Object {
	copied := &SiteList{list.TypeMeta, *list.ListMeta.DeepCopy(), nil}
	for index := range list.Items {
		copied.Items = append(copied.Items, *list.Items[index].copy())
	}
	return copied
}
