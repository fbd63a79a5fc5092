void LLVMGetVersion(unsigned *major, unsigned *minor, unsigned *patch) {
    *major = 7;
    *minor = *patch = 0;
}
