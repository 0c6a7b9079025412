/* A client of the key store, for the normal world. Link it with -lteec.
 *
 *   keystore generate NAME
 *   keystore public NAME > key.der
 *   keystore sign NAME < message > signature.der
 *   keystore delete NAME
 */

#include <stdio.h>
#include <string.h>
#include <tee_client_api.h>

enum { GENERATE, PUBLIC_KEY, SIGN, DELETE, COMMANDS };

static const char *const names[COMMANDS] = { "generate", "public", "sign", "delete" };
static const TEEC_UUID keystore = {
	0x5f1c9a3e, 0x7b42, 0x4d86, { 0xa1, 0xe0, 0x6c, 0x3b, 0x8d, 0x2f, 0x9e, 0x74 }
};

/* As much as a whole request may hold, so that a longer message is refused and not cut short. */
static char message[256 << 10], answer[128];

static TEEC_TempMemoryReference *add(TEEC_Operation *operation, int index, unsigned type,
				     void *buffer, size_t size)
{
	operation->paramTypes |= type << 4 * index;
	operation->params[index].tmpref = (TEEC_TempMemoryReference){ buffer, size };
	return &operation->params[index].tmpref;
}

int main(int argc, char **argv)
{
	unsigned command = 0;
	while (argc == 3 && command < COMMANDS && strcmp(argv[1], names[command]) != 0)
		command++;
	if (argc != 3 || command == COMMANDS) {
		fprintf(stderr, "usage: keystore generate|public|sign|delete NAME\n");
		return 2;
	}

	TEEC_Operation operation = { 0 };
	TEEC_TempMemoryReference *output = NULL;
	int count = 0;
	add(&operation, count++, TEEC_MEMREF_TEMP_INPUT, argv[2], strlen(argv[2]));
	if (command == SIGN)
		add(&operation, count++, TEEC_MEMREF_TEMP_INPUT, message,
		    fread(message, 1, sizeof message, stdin));
	if (command == SIGN || command == PUBLIC_KEY)
		output = add(&operation, count++, TEEC_MEMREF_TEMP_OUTPUT, answer, sizeof answer);

	TEEC_Context context;
	TEEC_Session session;
	TEEC_Result result = TEEC_InitializeContext(NULL, &context);
	if (result == TEEC_SUCCESS)
		result = TEEC_OpenSession(&context, &session, &keystore, TEEC_LOGIN_USER, NULL, NULL, NULL);
	if (result == TEEC_SUCCESS)
		result = TEEC_InvokeCommand(&session, command, &operation, NULL);
	if (result != TEEC_SUCCESS) {
		fprintf(stderr, "keystore: %s failed with %#x\n", names[command], result);
		return 1;
	}
	return output && fwrite(answer, 1, output->size, stdout) != output->size;
}
