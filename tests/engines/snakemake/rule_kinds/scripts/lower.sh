#!/bin/bash
tr "[:upper:]" "[:lower:]"
