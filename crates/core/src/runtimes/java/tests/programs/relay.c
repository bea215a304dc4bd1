// The native method of Chains.java, which works a little and then calls Java.

#include <jni.h>

__attribute__((noipa)) static jint call_back(JNIEnv *java, jclass class, jint seed) {
    static jmethodID method;
    if (!method)
        method = (*java)->GetStaticMethodID(java, class, "calledBack", "(I)I");
    for (volatile int round = 0; round < 20; round++) {
    }
    return (*java)->CallStaticIntMethod(java, class, method, seed) + 1;
}

JNIEXPORT jint Java_Chains_relay(JNIEnv *java, jclass class, jint seed) {
    return call_back(java, class, seed) + 1;
}
