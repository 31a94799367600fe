/* A PAM module that asks as pam-ssh-oidc does, with an echoed prompt.
   Its arguments are a folder and the prompt. It writes the answer to FOLDER/heard, and lets in whoever
   gives the line in FOLDER/valid, once. PAM's few declarations stand here, so that its headers are not needed. */
#include <stdio.h>
#include <string.h>

enum { PAM_SUCCESS = 0, PAM_PROMPT_ECHO_ON = 2, PAM_AUTH_ERR = 7 };
int pam_prompt(void *handle, int style, char **response, const char *format, ...);

int pam_sm_authenticate(void *handle, int flags, int argc, const char **argv) {
    char path[4096], valid[65536] = "", *answer = NULL;
    FILE *file;
    if (pam_prompt(handle, PAM_PROMPT_ECHO_ON, &answer, "%s", argv[1]) != PAM_SUCCESS || !answer)
        return PAM_AUTH_ERR;

    snprintf(path, sizeof path, "%s/heard", argv[0]);
    if (!(file = fopen(path, "a")))
        return PAM_AUTH_ERR;
    fprintf(file, "%s\n", answer);
    fclose(file);

    snprintf(path, sizeof path, "%s/valid", argv[0]);
    if (!(file = fopen(path, "r")))
        return PAM_AUTH_ERR;
    int is_valid = fgets(valid, sizeof valid, file) && strcmp(valid, answer) == 0;
    fclose(file);
    return is_valid && remove(path) == 0 ? PAM_SUCCESS : PAM_AUTH_ERR;
}

int pam_sm_setcred(void *handle, int flags, int argc, const char **argv) {
    return PAM_SUCCESS;
}
