"""Rows, schemas, frames, splits and class weights."""
