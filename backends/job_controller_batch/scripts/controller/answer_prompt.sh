#!/bin/sh
# answer_prompt.sh PROMPT: ssh's SSH_ASKPASS. Only the question for an access token is answered.
case $1 in
*'Access Token'*) exec cat -- "$JOB_CONTROLLER_ANSWER_FILE" ;;
*) exit 1 ;;
esac
